//! A certificate authority, and a server's certificate from it.

use procwarden_tests::{Launch, paths, process};

pub struct Certificates {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl Certificates {
    /// `name` is a subject alternative name, such as `IP:127.0.0.1`.
    pub fn issue(name: &str) -> Certificates {
        let directory = paths::scratch("certificates").display().to_string();
        let common = "openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        let script = format!(
            "cd {directory} && {common} -subj /CN=authority -keyout ca.key -out ca.pem && \
             {common} -subj /CN=collector -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
             -addext subjectAltName={name} -addext basicConstraints=CA:FALSE"
        );
        process::run(&Launch::new(["sh", "-c", &script]));
        let [authority, certificate, key] = ["ca", "cert", "key"].map(|file| format!("{directory}/{file}.pem"));
        Certificates { authority, certificate, key }
    }

    pub fn for_loopback() -> Certificates {
        Certificates::issue("IP:127.0.0.1")
    }
}
