//! Turns Java's trust and key stores into the PEM that librdkafka reads.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::x509::X509;

use crate::kafka::Properties;

#[derive(Default)]
struct KeyStore {
    certificates: Vec<X509>,
    key: Option<PKey<Private>>,
}

/// Moves the store settings from `given` to `ours`. Paths are relative to `folder`.
pub fn translate(given: &mut Properties, folder: &Path, ours: &mut Properties) -> Result<()> {
    let key_password = given.get("ssl.key.password").cloned().unwrap_or_default();
    let trust = take_truststore(given, folder)?;
    let identity = take(given, "keystore", &["certificate.chain", "key"], folder, &key_password)?;
    if let Some(trust) = trust {
        ours.insert("ssl.ca.pem".to_owned(), trust);
    }
    if let Some(identity) = identity {
        let key =
            identity.key.context("the keystore holds no private key, or `ssl.key.password` is wrong")?;
        ours.insert("ssl.key.pem".to_owned(), String::from_utf8(key.private_key_to_pem_pkcs8()?)?);
        ours.insert("ssl.certificate.pem".to_owned(), pem(&identity.certificates)?);
        given.remove("ssl.key.password");
    }
    for key in ["ssl.ca.location", "ssl.certificate.location", "ssl.key.location", "https.ca.location"] {
        if let Some(path) = given.get_mut(key).filter(|path| *path != "probe") {
            let whole = std::path::absolute(folder.join(&*path))?;
            ensure!(whole.exists(), "`{key}`: {} does not exist", whole.display());
            *path = whole.display().to_string();
        }
    }
    Ok(())
}

/// The certificates of the truststore that `given` names, as PEM.
pub fn take_truststore(given: &mut Properties, folder: &Path) -> Result<Option<String>> {
    let store = take(given, "truststore", &["certificates"], folder, "")?;
    store.map(|store| pem(&store.certificates)).transpose()
}

fn take(
    given: &mut Properties,
    name: &str,
    inline: &[&str],
    folder: &Path,
    key_password: &str,
) -> Result<Option<KeyStore>> {
    let mut part = |part: &str| given.remove(&format!("ssl.{name}.{part}"));
    // Files often lack the type or state a wrong one, and Java goes by the content too.
    part("type");
    let password = part("password").unwrap_or_default();
    let inline: Vec<String> = inline.iter().filter_map(|key| part(key)).collect();
    let store = match part("location") {
        Some(path) => from_file(&folder.join(path), &password, key_password),
        None if inline.is_empty() => return Ok(None),
        None => from_pem(&inline.join("\n"), key_password),
    };
    let store = store.with_context(|| format!("the {name}"))?;
    ensure!(!store.certificates.is_empty(), "the {name} holds no certificate");
    Ok(Some(store))
}

fn from_file(path: &Path, password: &str, key_password: &str) -> Result<KeyStore> {
    let shown = path.display();
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {shown}"))?;
    if bytes.starts_with(&[0xfe, 0xed, 0xfe, 0xed]) {
        bail!(
            "{shown} is in JKS format, which only Java reads. Convert it with `keytool -importkeystore \
             -srckeystore {shown} -destkeystore {} -deststoretype PKCS12` and name the new file",
            path.with_extension("p12").display()
        );
    }
    let Ok(archive) = Pkcs12::from_der(&bytes) else {
        return from_pem(&String::from_utf8_lossy(&bytes), key_password);
    };
    let parsed = archive.parse2(password).map_err(|_| {
        anyhow!(
            "{shown} does not open: check its password. If that is right, its cipher is obsolete: \
             convert it with `openssl pkcs12 -legacy -nodes -in {shown} -out store.pem`"
        )
    })?;
    let certificates = parsed.cert.into_iter().chain(parsed.ca.into_iter().flatten()).collect();
    Ok(KeyStore { certificates, key: parsed.pkey })
}

/// Also reads inline PEM, whose line breaks a properties file has turned into spaces or nothing.
fn from_pem(text: &str, key_password: &str) -> Result<KeyStore> {
    let mut store = KeyStore::default();
    for block in text.split("-----BEGIN ").skip(1) {
        let mut parts = block.split("-----");
        let (label, body) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let der = openssl::base64::decode_block(&body.split_whitespace().collect::<String>())
            .map_err(|_| anyhow!("a PEM block is damaged, or is a key that is not in PKCS#8 form"))?;
        match label {
            "CERTIFICATE" => store.certificates.push(X509::from_der(&der).context("a damaged certificate")?),
            "ENCRYPTED PRIVATE KEY" => {
                store.key = PKey::private_key_from_pkcs8_passphrase(&der, key_password.as_bytes()).ok();
            }
            _ if label.ends_with("PRIVATE KEY") => store.key = PKey::private_key_from_der(&der).ok(),
            _ => {}
        }
    }
    Ok(store)
}

fn pem(certificates: &[X509]) -> Result<String> {
    certificates.iter().map(|certificate| Ok(String::from_utf8(certificate.to_pem()?)?)).collect()
}
