//! The benchmark's generated input.

use serde::{Deserialize, Serialize};

pub const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;

pub fn mix(z: u64) -> u64 {
    let z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    z ^ (z >> 31)
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Event {
    pub time: u64,
    pub key: u32,
    pub value: u32,
}

#[derive(Clone, Copy)]
pub struct Generator {
    pub seed: u64,
    pub keys: u32,
}

impl Generator {
    pub fn event(self, draw: u64, clock: u64) -> Event {
        let bits = mix(self.seed.wrapping_add((draw + 1).wrapping_mul(GOLDEN)));
        Event {
            time: 1_700_000_000_000 + clock + ((((bits >> 16) & 0xFFFF) * 2000) >> 16),
            key: (((bits >> 32) * u64::from(self.keys)) >> 32) as u32,
            value: (((bits & 0xFFFF) * 10) >> 16) as u32,
        }
    }

    pub fn order(self, n: u64) -> Event {
        Event { key: n as u32 + self.keys, ..self.event(2 * n, n / 8) }
    }

    pub fn payment(self, n: u64) -> Event {
        let event = self.event(2 * n + 1, n / 8);
        Event { key: n as u32 + self.keys - event.key, ..event }
    }

    /// The function that gives line `i`: ten words with spaces between them.
    pub fn lines(self) -> impl Fn(u64) -> String {
        let vocabulary: Vec<String> = (0..self.keys).map(word).collect();
        move |i| {
            let mut line = String::with_capacity(96);
            for draw in 10 * i..10 * (i + 1) {
                line.push_str(&vocabulary[self.event(draw, 0).key as usize]);
                line.push(' ');
            }
            line.pop();
            line
        }
    }
}

fn word(number: u32) -> String {
    let shortest = 4 + number as usize % 5;
    let quotients = std::iter::successors(Some(number), |rest| Some(rest / 26)).enumerate();
    let digits = quotients.take_while(|&(place, rest)| rest > 0 || place < shortest);
    digits.map(|(_, rest)| char::from(b'a' + (rest % 26) as u8)).collect()
}
