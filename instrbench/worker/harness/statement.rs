// Wraps a Timer's Rust code as a library with driver.h's two functions. The crate's root is the
// global set-up, which includes this file. The set-up is a block that ends by calling `drive`.

/// Makes the optimiser compute `value`, and forget what it knows about it.
#[inline(always)]
pub fn keep<T>(mut value: T) -> T {
    unsafe {
        ::std::arch::asm!("/* {0} */", in(reg) &mut value as *mut T, options(nostack, preserves_flags));
    }
    value
}

mod instrbench {
    use std::os::raw::{c_int, c_long, c_uint};

    #[repr(C)]
    pub struct Driver {
        wants_setup: extern "C" fn() -> c_int,
        next_batch: extern "C" fn() -> c_long,
    }

    // A function of its own, so that the optimiser cannot move the statement out of the loop or
    // fold the set-up's variables into it.
    #[inline(never)]
    fn statement(body: impl FnOnce()) {
        crate::keep(body)();
        unsafe { std::arch::asm!("", options(nostack, preserves_flags)) }
    }

    #[cfg(not(instrbench_rerun_setup))]
    #[inline(never)]
    pub fn drive(driver: &Driver, mut body: impl FnMut()) {
        loop {
            let runs = (driver.next_batch)();
            if runs == 0 {
                break;
            }
            for _ in 0..runs {
                statement(&mut body);
            }
        }
    }

    // Each set-up serves one run, so the statement may consume its values.
    #[cfg(instrbench_rerun_setup)]
    #[inline(never)]
    pub fn drive(driver: &Driver, body: impl FnOnce()) {
        if (driver.next_batch)() != 0 {
            statement(body);
            (driver.next_batch)();
        }
    }

    pub fn for_each_setup(driver: &Driver, run: fn(&Driver)) {
        while (driver.wants_setup)() != 0 {
            if std::panic::catch_unwind(|| run(driver)).is_err() {
                std::process::exit(101);
            }
        }
    }

    // HashMap takes its keys from this function, and would count differently every time.
    #[no_mangle]
    extern "C" fn getrandom(buffer: *mut u8, length: usize, _flags: c_uint) -> isize {
        use std::sync::atomic::{AtomicU64, Ordering};
        static DRAWN: AtomicU64 = AtomicU64::new(1);
        for index in 0..length {
            let mut bits = DRAWN.fetch_add(1, Ordering::Relaxed);
            for _ in 0..2 {
                bits = bits.wrapping_mul(0x9e37_79b9_7f4a_7c15);
                bits ^= bits >> 32;
            }
            unsafe { *buffer.add(index) = bits as u8 }
        }
        length as isize
    }
}

#[no_mangle]
extern "C" fn instrbench_loop(driver: &instrbench::Driver) {
    instrbench::for_each_setup(driver, |instrbench_driver| include!("<setup>.rs"));
}

#[no_mangle]
extern "C" fn instrbench_empty_loop(driver: &instrbench::Driver) {
    instrbench::for_each_setup(driver, |driver| instrbench::drive(driver, || {}));
}
