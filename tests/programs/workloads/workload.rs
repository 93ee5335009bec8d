//! Threads with a lock and a channel, panics that unwind, and a child process.
use std::collections::BTreeMap;
use std::sync::{mpsc, Mutex};
use std::{env, panic, process, thread};

fn churn(seed: usize) -> usize {
    let items: BTreeMap<String, usize> = (0..1000).map(|key| ((seed * key).to_string(), key)).collect();
    assert!(seed % 10 != 9);
    items.len()
}

fn main() {
    let scale: usize = env::args().nth(1).and_then(|text| text.parse().ok()).expect("a scale");
    panic::set_hook(Box::new(|_| {}));
    let jobs = Mutex::new(0..100 * scale);
    let next_job = || jobs.lock().expect("no panic under the lock").next();
    let (results, received) = mpsc::sync_channel::<usize>(2);
    let total: usize = thread::scope(|scope| {
        for results in vec![results; 4] {
            scope.spawn(move || {
                while let Some(seed) = next_job() {
                    results.send(panic::catch_unwind(|| churn(seed)).unwrap_or(7)).expect("a receiver");
                }
            });
        }
        received.iter().sum()
    });
    println!("{total} {:?}", process::Command::new("false").status().map(|status| status.code()));
}
