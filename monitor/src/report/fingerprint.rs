//! The SHA-256 digest of a certificate, as people paste it and as OpenSSL shows it.

use std::fmt;
use std::str::FromStr;

use anyhow::ensure;
use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};

/// Prints the fingerprint of the first certificate in the file whose name follows.
pub const COMMAND: &str = "openssl x509 -noout -fingerprint -sha256 -in";

/// Upper-case hexadecimal digits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fingerprint(String);

impl Fingerprint {
    pub fn of(certificate: &[u8]) -> Fingerprint {
        Fingerprint(digest(&SHA256, certificate).as_ref().iter().map(|byte| format!("{byte:02X}")).collect())
    }
}

impl FromStr for Fingerprint {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Fingerprint> {
        // OpenSSL writes `sha256 Fingerprint=AB:CD:…`, keytool `SHA256: AB:CD:…`, and a browser `ab cd …`.
        let bare = text.replace(|character: char| !character.is_alphanumeric(), "").to_uppercase();
        let digits = bare.trim_start_matches("SHA256").trim_start_matches("FINGERPRINT");
        ensure!(
            digits.len() == 2 * SHA256_OUTPUT_LEN && digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
            "this is not a SHA-256 fingerprint, which has 64 hexadecimal digits: `{COMMAND} FILE` prints it"
        );
        Ok(Fingerprint(digits.to_owned()))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = (0..self.0.len()).step_by(2).map(|start| &self.0[start..start + 2]).collect();
        formatter.write_str(&pairs.join(":"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The digest of `abc`, from FIPS 180.
    const PLAIN: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    #[test]
    fn a_fingerprint_reads_the_same_whichever_tool_it_was_copied_from() {
        let fingerprint = Fingerprint::of(b"abc");
        for pasted in [
            PLAIN.to_owned(),
            format!("sha256:{PLAIN}"),
            fingerprint.to_string(),
            format!("sha256 Fingerprint={fingerprint}\r\n"),
            format!("SHA256 Fingerprint={fingerprint}"),
            format!("\t SHA256: {fingerprint}"),
            format!("SHA-256 {fingerprint}"),
            format!("\u{200e}{}", fingerprint.to_string().replace(':', " ").to_lowercase()),
        ] {
            assert_eq!(pasted.parse::<Fingerprint>().unwrap(), fingerprint, "{pasted}");
        }
    }

    #[test]
    fn another_digest_or_a_part_of_one_is_refused_with_the_command_that_gives_the_right_one() {
        for pasted in [
            String::new(),
            PLAIN[1..].to_owned(),
            format!("{PLAIN}00"),
            format!("{}é", &PLAIN[2..]),
            format!("SHA1 Fingerprint={}", &PLAIN[..40]),
            format!("sha3-256 Fingerprint={PLAIN}"),
            "sha256//ungWv48Bz+pBQUDeXa4iI7ADYaOWF3qctBD/YfIAFa0=".to_owned(),
        ] {
            assert!(pasted.parse::<Fingerprint>().unwrap_err().to_string().contains(COMMAND), "{pasted}");
        }
    }
}
