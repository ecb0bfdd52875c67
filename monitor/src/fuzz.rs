//! Feeds a parser seeded mutations of good inputs. `PROCWARDEN_FUZZ=N` makes it N times as many.

use fastrand::Rng;

const AWKWARD: [&[u8]; 20] = [
    b"\0",
    b"\n",
    b"\x1b[2J",
    b"\xff",
    b"\xe2\x80",
    b" ",
    b"=",
    b"/",
    b"/../",
    b"--",
    b"\"",
    b"{",
    b"[",
    b"-1",
    b"null",
    b"://",
    b"@",
    b"18446744073709551615",
    b"\xff\xff\xff\xff",
    b"--user-data-dir=",
];

/// `check` says whether the input was accepted. Some must be, or the mutations reach nothing.
pub fn run(cases: u64, samples: &[&[u8]], mut check: impl FnMut(&[u8]) -> bool) {
    let cases = cases * std::env::var("PROCWARDEN_FUZZ").map_or(1, |factor| factor.parse().unwrap());
    let mut random = Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..cases {
        let mut input = random.choice(samples).unwrap().to_vec();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..=input.len());
            let end = input.len().min(start + random.choice([0, 1, 1, 4, 40]).unwrap());
            let other = random.choice(samples).unwrap();
            let piece = match random.usize(..5) {
                0 => Vec::new(),
                1 => random.choice(AWKWARD).unwrap().to_vec(),
                2 => other[random.usize(..other.len())..].iter().take(random.usize(..60)).copied().collect(),
                3 => (start..end).map(|_| random.digit(10) as u8).collect(),
                _ => (start..end).map(|_| random.u8(..)).collect(),
            };
            input.splice(start..end, piece);
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(&input)));
        accepted += u64::from(outcome.unwrap_or_else(|_| panic!("on the input {}", input.escape_ascii())));
    }
    println!("{cases} inputs, {accepted} accepted");
    assert!(accepted > cases / 200, "only {accepted} of {cases} inputs were accepted");
}
