//! Reads Java's own store formats, JKS and JCEKS. The crate for JKS cannot take a password beyond
//! ASCII.

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};
use bytes::Buf;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use x509_parser::der_parser::parse_der;

use super::certificate::Certificates;

const JKS: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const JCEKS: [u8; 4] = [0xce; 4];
const CONVERT: &str = "convert the store with `keytool -importkeystore -deststoretype PKCS12`";

pub(super) enum StoreEntry<'a> {
    Trusted(CertificateDer<'static>),
    Key(EncryptedKey<'a>, Certificates),
}

pub(super) struct EncryptedKey<'a>(&'a [u8]);

pub(super) fn is_jks(file: &[u8]) -> bool {
    file.starts_with(&JKS) || file.starts_with(&JCEKS)
}

pub(super) fn entries<'a>(file: &'a [u8], password: &str) -> Result<Vec<StoreEntry<'a>>> {
    let (mut rest, checksum) = file
        .split_last_chunk::<SHA1_OUTPUT_LEN>()
        .context("it is cut short")?;
    // The format mixes this phrase into its checksum.
    ensure!(
        sha1(password, &[b"Mighty Aphrodite", rest]) == *checksum,
        "the password is wrong, or the file is damaged"
    );
    take(&mut rest, JKS.len())?;
    ensure!(
        rest.try_get_u32()? == 2,
        "version 1 of JKS is not supported; {CONVERT}"
    );
    (0..rest.try_get_u32()?).map(|_| entry(&mut rest)).collect()
}

fn entry<'a>(rest: &mut &'a [u8]) -> Result<StoreEntry<'a>> {
    const PRIVATE_KEY: u32 = 1;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let tag = rest.try_get_u32()?;
    let _alias = text(rest)?;
    let _created = rest.try_get_u64()?;
    match tag {
        PRIVATE_KEY => {
            let key = EncryptedKey(blob(rest)?);
            Ok(StoreEntry::Key(
                key,
                (0..rest.try_get_u32()?)
                    .map(|_| certificate(rest))
                    .collect::<Result<_>>()?,
            ))
        }
        TRUSTED_CERTIFICATE => certificate(rest).map(StoreEntry::Trusted),
        _ => bail!("a JCEKS store that holds secret keys is not supported; {CONVERT}"),
    }
}

fn certificate(rest: &mut &[u8]) -> Result<CertificateDer<'static>> {
    let _kind = text(rest)?;
    Ok(blob(rest)?.to_vec().into())
}

fn text<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = rest.try_get_u16()?;
    take(rest, length.into())
}

fn blob<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = rest.try_get_u32()?;
    take(rest, length as usize)
}

fn take<'a>(rest: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    rest.split_off(..length).context("it is cut short")
}

impl EncryptedKey<'_> {
    /// JKS stores a salt, the key XORed with a chain of hashes that starts from the salt, and a
    /// checksum.
    pub fn decrypt(&self, password: &str) -> Result<PrivatePkcs8KeyDer<'static>> {
        const JKS_CIPHER: &str = "1.3.6.1.4.1.42.2.17.1.1";
        let (cipher, data) = self.cipher_and_data().context("its key is damaged")?;
        ensure!(
            cipher == JKS_CIPHER,
            "a private key in a JCEKS store is not supported; {CONVERT}"
        );
        let (salt, data) = data
            .split_first_chunk::<SHA1_OUTPUT_LEN>()
            .context("its key is damaged")?;
        let (encrypted, checksum) = data
            .split_last_chunk::<SHA1_OUTPUT_LEN>()
            .context("its key is damaged")?;
        let hashes =
            std::iter::successors(Some(*salt), |last| Some(sha1(password, &[last]))).skip(1);
        let key: Vec<_> = encrypted
            .iter()
            .zip(hashes.flatten())
            .map(|(byte, mask)| byte ^ mask)
            .collect();
        ensure!(
            sha1(password, &[&key]) == *checksum,
            "its key has another password; set key_password_file"
        );
        Ok(key.into())
    }

    /// The two fields of a PKCS#8 EncryptedPrivateKeyInfo.
    fn cipher_and_data(&self) -> Option<(String, &[u8])> {
        let (_, info) = parse_der(self.0).ok()?;
        let [algorithm, data] = &info.as_sequence().ok()?[..] else {
            return None;
        };
        let cipher = algorithm.as_sequence().ok()?.first()?.as_oid().ok()?;
        Some((cipher.to_id_string(), data.as_slice().ok()?))
    }
}

/// Every hash in the format starts with the password, as Java's UTF-16 characters.
fn sha1(password: &str, parts: &[&[u8]]) -> [u8; SHA1_OUTPUT_LEN] {
    let input: Vec<_> = password
        .encode_utf16()
        .flat_map(u16::to_be_bytes)
        .chain(parts.concat())
        .collect();
    digest(&SHA1_FOR_LEGACY_USE_ONLY, &input)
        .as_ref()
        .try_into()
        .expect("SHA-1 gives 20 bytes")
}
