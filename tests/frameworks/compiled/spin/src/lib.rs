/// Exactly 2 * turns + 1 instructions.
#[inline(always)]
pub fn spin(turns: u64) {
    unsafe { std::arch::asm!("mov rcx, {}", "2: dec rcx", "jnz 2b", in(reg) turns, out("rcx") _) }
}
