//! The TLS options of a PostgreSQL URL, as libpq, JDBC and Prisma spell them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use native_tls::{Certificate, Identity, TlsConnector};
use openssl::pkey::PKey;
use tokio_postgres::config::SslMode;

use crate::base::text;

const MAX_PEM_BYTES: u64 = 1 << 20;
/// The `sslrootcert` that stands for the system's roots.
const SYSTEM_ROOTS: &str = "system";

/// What is checked of the server's certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TlsVerification {
    Nothing,
    Authority,
    AuthorityAndHost,
}

/// The options of a URL whose names begin with `ssl`.
#[derive(Default)]
pub struct TlsOptions {
    /// From `sslmode`, with the verification that the mode asks for, if any.
    mode: Option<(SslMode, Option<TlsVerification>)>,
    /// From Prisma's `sslaccept` or JDBC's `sslfactory`, which win over the mode.
    verification: Option<TlsVerification>,
    root_cert: Option<String>,
    cert: Option<String>,
    key: Option<String>,
    /// A PKCS#12 file with the client's certificate and key.
    identity: Option<String>,
    password: String,
}

impl TlsOptions {
    /// An unknown option is refused, because ignoring a misspelt one could weaken the connection.
    pub fn take(&mut self, key: &str, value: &str) -> Result<()> {
        match (key.to_lowercase().as_str(), value) {
            ("ssl", _) if self.mode.is_some() => {}
            ("ssl", "false" | "0") => {}
            ("ssl", "true" | "1" | "") => self.mode = Some(parse_mode("verify-full")?),
            ("ssl" | "sslmode", _) => self.mode = Some(parse_mode(value)?),
            ("sslaccept", "strict") => self.verification = Some(TlsVerification::AuthorityAndHost),
            ("sslaccept", "accept_invalid_certs")
            | ("sslfactory", "org.postgresql.ssl.NonValidatingFactory") => {
                self.verification = Some(TlsVerification::Nothing);
            }
            ("sslaccept", _) => bail!("`sslaccept` must be strict or accept_invalid_certs"),
            (
                "sslfactory",
                "org.postgresql.ssl.DefaultJavaSSLFactory" | "org.postgresql.ssl.LibPQFactory",
            ) => {}
            ("sslrootcert", _) => self.root_cert = Some(value.to_owned()),
            ("sslcert", _) => self.cert = Some(value.to_owned()),
            ("sslkey", _) if !value.ends_with(".p12") && !value.ends_with(".pfx") => {
                self.key = Some(value.to_owned());
            }
            ("sslkey" | "sslidentity", _) => self.identity = Some(value.to_owned()),
            ("sslpassword", _) => value.clone_into(&mut self.password),
            ("sslcompression" | "sslsni" | "sslresponsetimeout" | "sslnegotiation", _) => {}
            _ => bail!("`{key}` is not supported: use `sslmode`, `sslrootcert`, `sslcert` and `sslkey`"),
        }
        Ok(())
    }

    pub fn mode(&self) -> SslMode {
        self.mode.map_or(SslMode::Prefer, |(mode, _)| mode)
    }

    /// The file with the server's authority. Prisma calls it `sslcert`, which for the others comes with an `sslkey`.
    pub(super) fn authority(&self) -> Option<&str> {
        self.root_cert.as_deref().or(self.cert.as_deref().filter(|_| self.key.is_none()))
    }

    /// As in libpq, `prefer` and `require` encrypt but verify only if they are given a root.
    pub(super) fn verification(&self) -> TlsVerification {
        let by_authority = match self.authority() {
            None => TlsVerification::Nothing,
            Some(SYSTEM_ROOTS) => TlsVerification::AuthorityAndHost,
            Some(_) => TlsVerification::Authority,
        };
        let by_mode = self.mode.and_then(|(_, verification)| verification);
        self.verification.or(by_mode).unwrap_or(by_authority)
    }

    pub fn connector(&self) -> Result<TlsConnector> {
        let mut tls = TlsConnector::builder();
        tls.danger_accept_invalid_certs(self.verification() == TlsVerification::Nothing);
        tls.danger_accept_invalid_hostnames(self.verification() != TlsVerification::AuthorityAndHost);
        if let Some(path) = self.authority().filter(|path| *path != SYSTEM_ROOTS) {
            let pem = text::read(&located(path), MAX_PEM_BYTES)?;
            let roots = Certificate::stack_from_pem(pem.as_bytes()).unwrap_or_default();
            ensure!(!roots.is_empty(), "{path} should be the server's CA, but holds no PEM certificate");
            tls.disable_built_in_roots(true);
            for root in roots {
                tls.add_root_certificate(root);
            }
        }
        if let Some(identity) = self.client_identity()? {
            tls.identity(identity);
        }
        Ok(tls.build()?)
    }

    fn client_identity(&self) -> Result<Option<Identity>> {
        let read = |path: &str| std::fs::read(located(path)).with_context(|| format!("cannot read {path}"));
        let identity = match (&self.identity, &self.cert, &self.key) {
            (Some(path), ..) => Identity::from_pkcs12(&read(path)?, &self.password)
                .with_context(|| format!("{path} must be PKCS#12, with its password in `sslpassword`"))?,
            (None, Some(cert), Some(key)) => {
                let key = pkcs8_pem(&read(key)?, self.password.as_bytes()).context(
                    "`sslkey` must be a private key in PEM or DER, with any password in `sslpassword`",
                )?;
                let cert = text::read(&located(cert), MAX_PEM_BYTES)?;
                Identity::from_pkcs8(cert.as_bytes(), &key).context("`sslcert` must be PEM")?
            }
            (None, None, Some(_)) => bail!("`sslkey` needs `sslcert`"),
            (None, Some(_), None) if self.root_cert.is_some() => bail!("`sslcert` needs `sslkey`"),
            (None, _, None) => return Ok(None),
        };
        Ok(Some(identity))
    }
}

fn parse_mode(value: &str) -> Result<(SslMode, Option<TlsVerification>)> {
    Ok(match value.to_lowercase().as_str() {
        "disable" => (SslMode::Disable, None),
        "allow" | "prefer" => (SslMode::Prefer, None),
        "require" | "no-verify" => (SslMode::Require, None),
        "verify-ca" => (SslMode::Require, Some(TlsVerification::Authority)),
        "verify-full" => (SslMode::Require, Some(TlsVerification::AuthorityAndHost)),
        _ => bail!("`sslmode` must be disable, allow, prefer, require, verify-ca or verify-full"),
    })
}

/// Prisma's paths are relative to its `prisma` folder.
fn located(path: &str) -> PathBuf {
    let for_prisma = Path::new("prisma").join(path);
    if !Path::new(path).exists() && for_prisma.exists() { for_prisma } else { path.into() }
}

/// Converts a private key to the one form that native-tls takes. libpq's keys are PEM, and JDBC's are DER.
fn pkcs8_pem(key: &[u8], password: &[u8]) -> Result<Vec<u8>> {
    ensure!(!password.contains(&0), "the password has a NUL character");
    let key = PKey::private_key_from_pem_passphrase(key, password)
        .or_else(|_| PKey::private_key_from_der(key))
        .or_else(|_| PKey::private_key_from_pkcs8_passphrase(key, password))?;
    Ok(key.private_key_to_pem_pkcs8()?)
}

#[cfg(test)]
mod tests {
    use openssl::ec::{EcGroup, EcKey};
    use openssl::nid::Nid;
    use openssl::symm::Cipher;

    use super::*;

    #[test]
    fn a_client_key_is_read_in_any_usual_form() {
        let curve = EcKey::generate(&EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap()).unwrap();
        let key = PKey::from_ec_key(curve.clone()).unwrap();
        let forms = [
            curve.private_key_to_pem(),
            key.private_key_to_pkcs8(),
            key.private_key_to_pkcs8_passphrase(Cipher::aes_256_cbc(), b"secret"),
            key.private_key_to_pem_pkcs8_passphrase(Cipher::aes_256_cbc(), b"secret"),
        ];
        for form in forms {
            assert_eq!(
                pkcs8_pem(&form.unwrap(), b"secret").unwrap(),
                key.private_key_to_pem_pkcs8().unwrap()
            );
        }
    }
}
