//! The certificate of the declared `hosts`, and the files through which programs trust it.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;

/// The bundles that OpenSSL, Go and rustls read on Debian, Fedora and Alpine.
const BUNDLE_PATHS: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];
const JAVA_STORE_PATHS: [&str; 2] = ["/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"];
/// Python's HTTP clients and Node.js have bundles of their own, which only these variables override.
const BUNDLE_VARIABLES: [&str; 3] = ["NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"];
/// The PKCS #8 encoding of an Ed25519 key, up to its 32 secret bytes.
const ED25519_KEY_PREFIX: [u8; 16] = [48, 46, 2, 1, 0, 48, 5, 6, 3, 43, 101, 112, 4, 34, 4, 32];

pub struct Certificates {
    pub server_config: Arc<ServerConfig>,
    /// The trust stores, each with only the authority that signed the certificate.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    pub variables: Vec<(&'static str, &'static str)>,
}

/// The keys are constants, and Ed25519 signs deterministically, so every worker has the same files.
/// Nothing outside a run trusts them.
fn make_key_bytes(seed: u8) -> Vec<u8> {
    [&ED25519_KEY_PREFIX[..], &[seed; 32]].concat()
}

impl Certificates {
    pub fn issue(hosts: Vec<String>) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "crashpoint authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::try_from(make_key_bytes(1))?)?;

        let mut server = CertificateParams::new(hosts)?;
        server.distinguished_name.push(DnType::CommonName, "crashpoint service");
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        let certificate = server.signed_by(&KeyPair::try_from(make_key_bytes(2))?, &authority)?;
        #[allow(deprecated, reason = "a simulated connection needs no post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut server_config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], make_key_bytes(2).try_into()?)?;
        server_config.alpn_protocols = vec![b"http/1.1".to_vec()];
        // A session that one run stored must not shorten a handshake in the next.
        server_config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});

        let bundles = BUNDLE_PATHS.map(|path| (path.into(), authority.pem().into_bytes()));
        let java_stores =
            JAVA_STORE_PATHS.map(|path| (path.into(), encode_java_store(authority.der())));
        // A user who is not root can replace a file there, but not create one.
        let files: Vec<(PathBuf, _)> = bundles
            .into_iter()
            .chain(java_stores)
            .filter(|file: &(PathBuf, _)| file.0.exists())
            .collect();
        let own_bundle = "/.crashpoint/authority.pem";
        Ok(Self {
            server_config: Arc::new(server_config),
            files: [files, vec![(own_bundle.into(), authority.pem().into_bytes())]].concat(),
            variables: BUNDLE_VARIABLES.map(|name| (name, own_bundle)).into(),
        })
    }
}

/// Encodes a JKS file with one trusted certificate. Java skips its checksum when it has no password.
fn encode_java_store(certificate: &[u8]) -> Vec<u8> {
    let (magic, version, entry_count, certificate_tag) = (0xfeed_feed_u32, 2, 1, 2);
    let header = [magic, version, entry_count, certificate_tag].map(u32::to_be_bytes).concat();
    let (alias, timestamp, checksum) = (b"\0\x0acrashpoint", [0; 8], [0; 20]);
    let size = (certificate.len() as u32).to_be_bytes();
    [&header[..], alias, &timestamp, b"\0\x05X.509", &size, certificate, &checksum].concat()
}
