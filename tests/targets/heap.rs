//! Keeps and frees known amounts, and waits for a lock, as a Rust program does them.
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

mod cache {
    #[inline(never)]
    pub fn fill(count: usize, size: usize) -> Vec<Vec<u8>> {
        let mut blocks = Vec::new();
        for _ in 0..count {
            blocks.push(Vec::with_capacity(size));
        }
        blocks
    }
}

#[inline(never)]
fn keep_blocks() -> usize {
    cache::fill(200_000, 1000).leak().len()
}

#[inline(never)]
fn drop_blocks() -> usize {
    cache::fill(100, 2_000_000).len()
}

#[inline(never)]
fn wait_for_lock(lock: &Mutex<()>) -> Duration {
    let start = Instant::now();
    drop(lock.lock());
    start.elapsed()
}

fn main() {
    println!("blocks {}", keep_blocks() + drop_blocks());
    let lock = Arc::new(Mutex::new(()));
    let held = lock.lock();
    let shared = Arc::clone(&lock);
    let waiter = std::thread::spawn(move || wait_for_lock(&shared));
    std::thread::sleep(Duration::from_millis(300));
    drop(held);
    println!("waited {}\nready", waiter.join().unwrap().as_nanos());
    std::io::stdin().read_line(&mut String::new()).unwrap();
}
