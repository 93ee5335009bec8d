static mut SINK: u64 = 0;

#[inline(never)]
fn größe_leaf() {
    for round in 0..100_000 {
        unsafe { std::ptr::write_volatile(std::ptr::addr_of_mut!(SINK), round) };
    }
}

#[inline(never)]
fn burn_middle() {
    größe_leaf();
    unsafe { std::ptr::write_volatile(std::ptr::addr_of_mut!(SINK), 0) };
}

fn main() {
    println!("ready");
    loop {
        burn_middle();
    }
}
