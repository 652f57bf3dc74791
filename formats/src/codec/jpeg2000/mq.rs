//! The MQ arithmetic decoder. It avoids branching on decisions, which the CPU cannot predict.

use std::hint::select_unpredictable as select;

/// Table C.2 of ISO 15444-1. For each state: Qe, the estimated probability of the less probable
/// symbol (LPS), then the next state after the more probable symbol (MPS) and after the LPS.
#[rustfmt::skip]
const STATES: [(u16, u8, u8); 47] = [
    (0x5601, 1, 1), (0x3401, 2, 6), (0x1801, 3, 9), (0x0AC1, 4, 12), (0x0521, 5, 29),
    (0x0221, 38, 33), (0x5601, 7, 6), (0x5401, 8, 14), (0x4801, 9, 14), (0x3801, 10, 14),
    (0x3001, 11, 17), (0x2401, 12, 18), (0x1C01, 13, 20), (0x1601, 29, 21), (0x5601, 15, 14),
    (0x5401, 16, 14), (0x5101, 17, 15), (0x4801, 18, 16), (0x3801, 19, 17), (0x3401, 20, 18),
    (0x3001, 21, 19), (0x2801, 22, 19), (0x2401, 23, 20), (0x2201, 24, 21), (0x1C01, 25, 22),
    (0x1801, 26, 23), (0x1601, 27, 24), (0x1401, 28, 25), (0x1201, 29, 26), (0x1101, 30, 27),
    (0x0AC1, 31, 28), (0x09C1, 32, 29), (0x08A1, 33, 30), (0x0521, 34, 31), (0x0441, 35, 32),
    (0x02A1, 36, 33), (0x0221, 37, 34), (0x0141, 38, 35), (0x0111, 39, 36), (0x0085, 40, 37),
    (0x0049, 41, 38), (0x0025, 42, 39), (0x0015, 43, 40), (0x0009, 44, 41), (0x0005, 45, 42),
    (0x0001, 45, 43), (0x5601, 46, 46),
];
/// The states whose SWITCH flag is set: an LPS there inverts the sense of the MPS.
const SWITCH_STATES: [usize; 3] = [0, 6, 14];

/// The number of bits below the 16-bit interval, which is kept at the top of a `u64`.
const LOW_BITS: i32 = 48;

/// A context's adaptive state: Qe in the top 16 bits, and `2 * state + MPS` in the lowest byte.
#[derive(Clone, Copy)]
pub struct Context(u64);

impl Context {
    pub const fn new(state: usize, mps: usize) -> Self {
        Self((STATES[state].0 as u64) << LOW_BITS | (2 * state + mps) as u64)
    }

    #[inline(always)]
    fn qe(self) -> u64 {
        self.0 & (u64::MAX << LOW_BITS)
    }
}

const UNIFORM: Context = Context::new(46, 0);

/// Adaptive contexts. Each table has an entry for any `u8`, to need no bounds check.
pub struct Contexts {
    pub current: [Context; 256],
    /// A copy of [`TRANSITIONS`], which saves a register in the coding passes.
    transitions: [[u64; 256]; 2],
}

impl Default for Contexts {
    fn default() -> Self {
        Self { current: [Context(0); _], transitions: TRANSITIONS }
    }
}

/// By a context's lowest byte: the next context after a 0, and its XOR with the next after a 1.
/// Given both contexts, the compiler would delay the load until the decision is known.
static TRANSITIONS: [[u64; 256]; 2] = {
    let mut next = [[0; 256]; 2];
    let mut at = 0;
    while at < 2 * STATES.len() {
        let (state, mps) = (at / 2, at % 2);
        let (_, after_mps, after_lps) = STATES[state];
        let switches =
            state == SWITCH_STATES[0] || state == SWITCH_STATES[1] || state == SWITCH_STATES[2];
        let after_mps = Context::new(after_mps as usize, mps).0;
        let after_lps = Context::new(after_lps as usize, mps ^ switches as usize).0;
        next[0][at] = if mps == 0 { after_mps } else { after_lps };
        next[1][at] = after_mps ^ after_lps;
        at += 1;
    }
    next
};

/// The bytes that one refill of the code register takes.
const REFILL_BYTES: usize = 5;

/// A code block's bytes, prepared so that a refill is a few instructions. A call would make the
/// coding passes keep their state in memory.
#[derive(Default)]
pub struct MqInput {
    /// The refills that are left, last first. Each has its bits below [`LOW_BITS`], with a possible
    /// carry, and their number in its lowest byte.
    refills: Vec<u64>,
}

impl MqInput {
    /// A refill of only 1 bits, which a marker or the end of the data supplies indefinitely.
    const ONES: u64 = (1 << LOW_BITS) - (1 << 8) + 8 * REFILL_BYTES as u64;

    pub fn capacity(&self) -> usize {
        8 * self.refills.capacity()
    }

    /// The standard's BYTEIN, for all bytes. The byte after 0xFF has 7 bits and a carry.
    fn set(&mut self, bytes: &[u8]) {
        self.refills.clear();
        let (mut rest, mut last) = (bytes, 0);
        while !rest.is_empty() {
            if let Some(&word) = rest.first_chunk::<8>()
                && last != 0xFF
                && !word[..REFILL_BYTES].contains(&0xFF)
            {
                self.refills.push(u64::from_be_bytes(word) >> 24 << 8 | 40);
                rest = &rest[REFILL_BYTES..];
                continue;
            }
            let (mut value, mut count) = (0, 0);
            for _ in 0..REFILL_BYTES {
                (last, rest, count) = match *rest {
                    [byte, ref rest @ ..] if last != 0xFF => (byte, rest, count + 8),
                    [byte @ ..=0x8F, ref rest @ ..] => (byte, rest, count + 7),
                    _ => (0xFF, &[][..], count + 8),
                };
                value += u64::from(last) << (LOW_BITS - count);
            }
            self.refills.push(value | count as u64);
        }
        self.refills.reverse();
    }

    #[inline(always)]
    fn refill(&mut self, code: u64, bit_count: i32) -> (u64, i32) {
        let refill = self.refills.pop().unwrap_or(Self::ONES);
        (code.wrapping_add((refill & !0xFF) << -bit_count), bit_count + i32::from(refill as u8))
    }
}

#[derive(Clone, Copy)]
pub struct MqDecoder {
    /// The interval register, A.
    interval: u64,
    /// The code register, C.
    code: u64,
    /// The number of bits loaded in `code` below the interval's 16 (like the standard's CT).
    bit_count: i32,
}

impl MqDecoder {
    pub fn new(input: &mut MqInput, bytes: &[u8]) -> Self {
        input.set(bytes);
        // The code register starts with a zero bit.
        let (code, bit_count) = input.refill(0, 1 - 16);
        Self { interval: 1 << 63, code, bit_count }
    }

    /// The next decision in a context, which [`Self::consume`] must follow. A caller that branches
    /// on the decision consumes it in each branch, where it is a constant.
    #[inline(always)]
    pub fn peek(&self, context: Context) -> bool {
        let qe = context.qe();
        // The larger sub-interval belongs to the MPS (the conditional exchange).
        (context.0 + u64::from(self.code < qe) + u64::from(self.interval - qe < qe)) & 1 == 1
    }

    #[inline(always)]
    pub fn consume(
        &mut self,
        decision: bool,
        contexts: &mut Contexts,
        number: u8,
        input: &mut MqInput,
    ) {
        let context = &mut contexts.current[usize::from(number)];
        let state = usize::from(context.0 as u8);
        let changed =
            contexts.transitions[0][state] ^ select(decision, contexts.transitions[1][state], 0);
        let has_renormalised = self.narrow(context.qe(), input);
        context.0 = select(has_renormalised, changed, context.0);
    }

    /// Decodes a decision in the context that never adapts.
    #[inline(always)]
    pub fn decode_uniform(&mut self, input: &mut MqInput) -> bool {
        let decision = self.peek(UNIFORM);
        self.narrow(UNIFORM.qe(), input);
        decision
    }

    /// Narrows the interval to the part that has the code. Returns whether it was renormalised.
    #[inline(always)]
    fn narrow(&mut self, qe: u64, input: &mut MqInput) -> bool {
        let (above, is_low) = self.code.overflowing_sub(qe);
        let interval = select(is_low, qe, self.interval - qe);
        let shift = interval.leading_zeros();
        self.interval = interval.wrapping_shl(shift);
        self.code = select(is_low, self.code, above).wrapping_shl(shift);
        self.bit_count -= shift as i32;
        if self.bit_count < 0 {
            (self.code, self.bit_count) = input.refill(self.code, self.bit_count);
        }
        interval as i64 >= 0
    }

    /// Consumes `count` decisions and returns true, if all are 0 and none needs renormalisation.
    #[inline(always)]
    pub fn skip_zero_decisions(&mut self, context: Context, count: u32) -> bool {
        let total = context.qe().saturating_mul(count.into());
        let may_skip = context.0 & 1 == 0 && total <= self.code.min(self.interval - (1 << 63));
        if may_skip {
            self.interval -= total;
            self.code -= total;
        }
        may_skip
    }
}
