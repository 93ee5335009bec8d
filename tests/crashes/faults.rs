// Usage: faults-rust KIND. As faults.cc. It is built with panic=abort.

// As std::hint's, which Debian's rustc is too old for.
fn black_box<T: Copy>(value: T) -> T {
    unsafe { std::ptr::read_volatile(&value) }
}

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
    black_box(black_box(&[1][..])[black_box(7)]); // crashes: bad_index
}

#[inline(never)]
fn plain_abort() {
    std::process::abort(); // crashes: plain_abort
}

#[inline(never)]
fn no_memory() {
    black_box(Vec::<u8>::with_capacity(black_box(1 << 60)).as_ptr()); // crashes: no_memory
}

#[inline(never)]
fn overflow(depth: u64) -> u64 {
    if depth == u64::MAX { 0 } else { black_box(overflow(depth + 1)) }
}

fn main() {
    let (started, has_started) = std::sync::mpsc::channel();
    std::thread::spawn(move || loop {
        started.send(()).unwrap();
        std::thread::park();
    });
    has_started.recv().unwrap();
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "null_write" => null_write(),
        "formatted_panic" => formatted_panic(),
        "plain_panic" => plain_panic(),
        "bad_index" => bad_index(),
        "plain_abort" => plain_abort(),
        "no_memory" => no_memory(),
        "overflow" => println!("{}", overflow(0)),
        _ => {}
    }
}
