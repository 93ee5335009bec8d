//! Rust's threads at locks, and in waits that only look so. Each command is one kind.
use std::io::stdin;
use std::sync::{mpsc, Arc, Barrier, Condvar, Mutex, RwLock};
use std::thread::{park, sleep, spawn};
use std::time::Duration;

static ACCOUNTS: Mutex<u32> = Mutex::new(0);
static LEDGER: Mutex<u32> = Mutex::new(0);

#[inline(never)]
fn pay_in(both_hold: &Barrier) {
    let mut accounts = ACCOUNTS.lock().unwrap();
    both_hold.wait();
    *accounts += *LEDGER.lock().unwrap();
}

#[inline(never)]
fn pay_out(both_hold: &Barrier) {
    let mut ledger = LEDGER.lock().unwrap();
    both_hold.wait();
    *ledger -= *ACCOUNTS.lock().unwrap();
}

#[inline(never)]
fn read_prices(prices: &RwLock<u32>) {
    assert!(*prices.read().unwrap() == 0);
}

#[inline(never)]
fn write_prices(prices: &RwLock<u32>) {
    *prices.write().unwrap() += 1;
}

type Job = Box<dyn FnOnce() + Send>;

/// The usual pool: one idle worker has the lock and waits for a job, and the rest wait for the lock.
fn pool(size: usize) -> mpsc::Sender<Job> {
    let (sender, receiver) = mpsc::channel::<Job>();
    let receiver = Arc::new(Mutex::new(receiver));
    for _ in 0..size {
        let receiver = receiver.clone();
        spawn(move || loop {
            let job = receiver.lock().unwrap().recv().unwrap();
            job();
        });
    }
    sender
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

fn idle() {
    // After two notifications, a condition's word is what a contended mutex's is.
    let (lock, condition) = leak((Mutex::new(()), Condvar::new()));
    condition.notify_all();
    condition.notify_all();
    let barrier = leak(Barrier::new(9));
    for _ in 0..2 {
        spawn(move || drop(condition.wait(lock.lock().unwrap())));
        spawn(move || barrier.wait());
        spawn(|| loop {
            park()
        });
    }
    leak([pool(3), pool(3), pool(1)]);
}

fn main() {
    let mut command = String::new();
    loop {
        println!("ready");
        command.clear();
        if stdin().read_line(&mut command).unwrap() == 0 {
            return;
        }
        match command.trim() {
            "crossed" => {
                let jobs = leak(pool(4));
                let both_hold = leak(Barrier::new(3));
                jobs.send(Box::new(move || pay_in(both_hold))).unwrap();
                jobs.send(Box::new(move || pay_out(both_hold))).unwrap();
                both_hold.wait();
            }
            "rwlock" => {
                let prices = leak(RwLock::new(0));
                std::mem::forget(prices.write());
                spawn(move || read_prices(prices));
                spawn(move || write_prices(prices));
            }
            "busy" => {
                // Each keeps the lock for a while, and then wakes the other.
                let turn = leak(Mutex::new(()));
                for _ in 0..2 {
                    spawn(move || loop {
                        let held = turn.lock();
                        sleep(Duration::from_millis(20));
                        drop(held);
                        sleep(Duration::from_millis(1));
                    });
                }
            }
            _ => idle(),
        }
    }
}
