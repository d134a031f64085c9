#![feature(test)]
extern crate test;

use spin::spin;
use test::Bencher;

#[bench]
fn clock(b: &mut Bencher) {
    b.iter(|| std::time::Instant::now().elapsed())
}

fn read_clock_at(turn: u32, b: &mut Bencher) {
    let mut turns = 0;
    b.iter(|| {
        turns += 1;
        let now = (turns == turn).then(std::time::Instant::now);
        (now, spin(500))
    })
}

#[bench]
fn rare_clock_early(b: &mut Bencher) {
    read_clock_at(2, b)
}

#[bench]
fn rare_clock_late(b: &mut Bencher) {
    read_clock_at(1000, b)
}

#[bench]
#[ignore]
fn ignored(b: &mut Bencher) {
    b.iter(|| spin(1))
}

#[bench]
fn inputs_in_turn(b: &mut Bencher) {
    let mut inputs = [100, 900].into_iter().cycle();
    b.iter(|| spin(inputs.next().unwrap()))
}

#[bench]
fn panics(b: &mut Bencher) {
    b.iter(|| panic!("on purpose"))
}

#[bench]
fn plain(b: &mut Bencher) {
    spin(50000);
    b.iter(|| spin(500));
    spin(7000)
}

#[bench]
fn plain_and_longer(b: &mut Bencher) {
    assert!(std::path::Path::new("benches/by_libtest.rs").exists());
    b.iter(|| spin(5000))
}

#[test]
fn is_no_benchmark() {
    panic!("started")
}
