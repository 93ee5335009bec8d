// Usage: faults-rust KIND. As faults.cc. It is built with panic=abort.
use std::hint::black_box;

#[inline(never)]
fn null_write() {
    unsafe { *black_box(8 as *mut u32) = 1 }; // crashes: null_write
}

#[inline(never)]
fn formatted_panic() {
    panic!("no socks for password={}", black_box("hunter2")); // crashes: formatted_panic
}

#[inline(never)]
fn plain_panic() {
    panic!("out of socks"); // crashes: plain_panic
}

#[inline(never)]
fn bad_index() {
    black_box(black_box(vec![1])[black_box(7)]); // crashes: bad_index
}

#[inline(never)]
fn plain_abort() {
    std::process::abort(); // crashes: plain_abort
}

#[inline(never)]
fn overflow(depth: u64) -> u64 {
    if depth == u64::MAX { 0 } else { black_box(overflow(depth + 1)) }
}

fn main() {
    std::thread::spawn(|| loop {
        std::thread::park();
    });
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "null_write" => null_write(),
        "formatted_panic" => formatted_panic(),
        "plain_panic" => plain_panic(),
        "bad_index" => bad_index(),
        "plain_abort" => plain_abort(),
        "overflow" => drop(black_box(overflow(0))),
        _ => {}
    }
}
