// A service whose allocator never calls malloc. Each line of input makes it keep 48 MiB more.
use std::alloc::{GlobalAlloc, Layout};
use std::io::BufRead;
use std::sync::atomic::{AtomicUsize, Ordering};

const ARENA_BYTES: usize = 1 << 30;
static mut ARENA: [u8; ARENA_BYTES] = [0; ARENA_BYTES];
static USED: AtomicUsize = AtomicUsize::new(0);

struct Bump;

unsafe impl GlobalAlloc for Bump {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let at = USED.fetch_add(layout.size() + layout.align(), Ordering::Relaxed);
        let start = (std::ptr::addr_of_mut!(ARENA) as *mut u8).add(at);
        start.add(start.align_offset(layout.align()))
    }
    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

#[global_allocator]
static ALLOCATOR: Bump = Bump;

#[inline(never)]
fn keep_session(sessions: &mut Vec<Vec<u8>>) {
    sessions.push(vec![7; 4096]);
}

fn main() {
    let mut sessions = Vec::new();
    println!("ready");
    for _ in std::io::stdin().lock().lines() {
        for count in 0..48 * 256 {
            keep_session(&mut sessions);
            if count % 256 == 0 {
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        }
        println!("ready");
    }
}
