//! The floating-point mode of a thread, which decides how the reductions that it runs round.

#![allow(unsafe_code)]

/// The control bits of a thread's floating-point unit: the rounding direction, the handling of subnormals, and traps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FloatMode(u32);

/// The rounding directions of IEEE 754 that `fesetround` offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    Up,
    Down,
    TowardZero,
}

/// The register MXCSR.
#[cfg(target_arch = "x86_64")]
mod unit {
    use super::Rounding::{self, *};
    use std::arch::asm;

    /// The rest of the register says which exceptions have happened.
    pub const CONTROL: u32 = 0xffc0;
    pub const ROUNDING: (u32, [Rounding; 4]) = (13, [Nearest, Down, Up, TowardZero]);

    pub fn without_traps(bits: u32) -> u32 {
        bits | 0x1f80
    }

    #[inline(always)]
    pub fn read() -> u32 {
        let mut bits = 0;
        // SAFETY: it stores four bytes in `bits`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits
    }

    pub fn write(bits: u32) {
        // SAFETY: the bits came from `read`, so no reserved one is set.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack)) };
    }
}

/// The register FPCR.
#[cfg(target_arch = "aarch64")]
mod unit {
    use super::Rounding::{self, *};
    use std::arch::asm;

    pub const CONTROL: u32 = u32::MAX;
    pub const ROUNDING: (u32, [Rounding; 4]) = (22, [Nearest, Up, Down, TowardZero]);

    pub fn without_traps(bits: u32) -> u32 {
        bits & !0x9f00
    }

    #[inline(always)]
    pub fn read() -> u32 {
        let bits: u64;
        // SAFETY: it only reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nostack, nomem, preserves_flags)) };
        bits as u32
    }

    pub fn write(bits: u32) {
        // SAFETY: the bits came from `read`, so no reserved one is set.
        unsafe { asm!("msr fpcr, {}", in(reg) u64::from(bits), options(nostack)) };
    }
}

impl FloatMode {
    /// The calling thread's.
    #[inline(always)]
    pub fn current() -> Self {
        Self(unit::read() & unit::CONTROL)
    }

    #[inline]
    pub fn rounding(self) -> Rounding {
        let (shift, directions) = unit::ROUNDING;
        directions[(self.0 >> shift & 3) as usize]
    }

    /// Runs `work` in this mode, without traps, since they would hit whichever thread drives the engine.
    ///
    /// The compiler takes the mode for fixed, so the arithmetic must be behind a call that it cannot see through.
    #[inline(always)]
    pub fn run<R>(self, work: impl FnOnce() -> R) -> R {
        let (own, wanted) = (unit::read(), unit::without_traps(self.0));
        let differs = own & unit::CONTROL != wanted;
        if differs {
            unit::write(wanted);
        }
        let result = work();
        if differs {
            unit::write(own);
        }
        result
    }

    /// Turns off the traps that the calling thread has inherited.
    pub(crate) fn disable_traps() {
        unit::write(unit::without_traps(unit::read()));
    }
}
