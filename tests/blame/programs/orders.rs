// All of its memory is allocated by the standard library's generic code.

#[inline(never)]
fn fill_orders(orders: &mut Vec<String>) {
    for number in 0..20_000 {
        orders.push(format!("{number:01000}"));
    }
}

fn main() {
    let mut orders = Vec::new();
    fill_orders(&mut orders);
    println!("ready");
    loop {
        std::thread::park();
    }
}
