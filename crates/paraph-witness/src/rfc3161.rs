//! RFC 3161 timestamps. A reply counts only if its signature and its certificate both hold.

use std::time::Duration;

use cms::cert::CertificateChoices;
use cms::cert::x509::spki::AlgorithmIdentifier;
use cms::signed_data::{SignedData, SignerInfo};
use der::asn1::{Int, OctetString};
use der::oid::ObjectIdentifier as Oid;
use der::{Any, Decode, Encode, Tag, Tagged};
use paraph_core::{Digest, Printable, Salt, Time};
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime};
use sha2::{Digest as _, Sha256, Sha384, Sha512};
use webpki::{EndEntityCert, KeyUsage, ring};
use x509_tsp::{MessageImprint, TimeStampReq, TimeStampResp, TspVersion, TstInfo};

const TIMEOUT: Duration = Duration::from_secs(10);
const MOST_CERTIFICATES: usize = 16;

const SHA_256: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.2.1");
const SHA_384: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.2.2");
const SHA_512: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.2.3");
const TST_INFO: Oid = Oid::new_unwrap("1.2.840.113549.1.9.16.1.4");
const CONTENT_TYPE: Oid = Oid::new_unwrap("1.2.840.113549.1.9.3");
const MESSAGE_DIGEST: Oid = Oid::new_unwrap("1.2.840.113549.1.9.4");
static TIME_STAMPING: Oid = Oid::new_unwrap("1.3.6.1.5.5.7.3.8");

/// The certificates that an authority's own must lead to.
pub struct Roots(Vec<CertificateDer<'static>>);

#[derive(Debug, thiserror::Error)]
pub enum TimestampError {
    #[error("there is no PEM certificate in it")]
    NoRoots,
    #[error("the authority cannot be reached: {}", Printable(.0))]
    Unreachable(String),
    #[error("it is not an RFC 3161 reply: {0}")]
    Malformed(#[from] der::Error),
    #[error("the authority refused, or its reply has no token")]
    Refused,
    #[error("it is a timestamp of something else")]
    OtherData,
    #[error(
        "its signature does not hold, or is not RSA PKCS #1, Ed25519, or ECDSA on P-256 or P-384 with SHA-256 or SHA-384"
    )]
    Signature,
    #[error(
        "its certificate does not lead to the given root, for timestamping, at that time: {0:?}"
    )]
    Certificate(webpki::Error),
    #[error(transparent)]
    File(#[from] paraph_client::Error),
}

impl Roots {
    pub fn from_pem(pem: &str) -> Result<Self, TimestampError> {
        let roots = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
        let is_usable = |roots: &Vec<_>| {
            !roots.is_empty()
                && roots.iter().all(|root| webpki::anchor_from_trusted_cert(root).is_ok())
        };
        roots.ok().filter(is_usable).map(Self).ok_or(TimestampError::NoRoots)
    }

    /// The time by which, on the authority's word, `data` existed.
    pub fn verify(&self, reply: &[u8], data: &[u8]) -> Result<Time, TimestampError> {
        Ok(self.open(reply, data)?.1)
    }

    /// Asks an authority, and gives its reply once that holds.
    pub(crate) fn request(
        &self,
        url: &str,
        data: &[u8],
    ) -> Result<(Vec<u8>, Time), TimestampError> {
        // The leading byte keeps the number positive and in its shortest form.
        let nonce = Some(Int::new(&[&[1], Salt::random().0.as_slice()].concat())?);
        let hash_algorithm = AlgorithmIdentifier { oid: SHA_256, parameters: Some(Any::null()) };
        let message_imprint = MessageImprint {
            hash_algorithm,
            hashed_message: OctetString::new(Digest::of(data).0)?,
        };
        let request = TimeStampReq {
            version: TspVersion::V1,
            message_imprint,
            req_policy: None,
            nonce: nonce.clone(),
            cert_req: true,
            extensions: None,
        };
        let reply = match paraph_outbound::post(
            url,
            "application/timestamp-query",
            &request.to_der()?,
            TIMEOUT,
        ) {
            Ok((200, reply)) => reply,
            Ok((status, _)) => {
                return Err(TimestampError::Unreachable(format!("it answered {status}")));
            }
            Err(cause) => return Err(TimestampError::Unreachable(cause)),
        };
        let (info, time) = self.open(&reply, data)?;
        if info.nonce != nonce {
            return Err(TimestampError::OtherData);
        }
        Ok((reply, time))
    }

    fn open(&self, reply: &[u8], data: &[u8]) -> Result<(TstInfo, Time), TimestampError> {
        let signed: SignedData = TimeStampResp::from_der(reply)?
            .time_stamp_token
            .ok_or(TimestampError::Refused)?
            .content
            .decode_as()?;
        let content = &signed.encap_content_info;
        let (Some(content), [signer]) = (
            content.econtent.as_ref().filter(|_| content.econtent_type == TST_INFO),
            signed.signer_infos.0.as_slice(),
        ) else {
            return Err(TimestampError::Refused);
        };
        let (info, time) = read_info(content.value())?;
        let imprint = &info.message_imprint;
        if imprint.hash_algorithm.oid != SHA_256
            || imprint.hashed_message.as_bytes() != Digest::of(data).0
        {
            return Err(TimestampError::OtherData);
        }

        let certificates = signed
            .certificates
            .iter()
            .flat_map(|set| set.0.iter())
            .take(MOST_CERTIFICATES)
            .filter_map(|choice| match choice {
                CertificateChoices::Certificate(certificate) => {
                    certificate.to_der().ok().map(CertificateDer::from)
                }
                CertificateChoices::Other(_) => None,
            });
        let certificates: Vec<_> = certificates.collect();
        let (attributes, algorithms) =
            signed_attributes(signer, content.value()).ok_or(TimestampError::Signature)?;
        // The signer is whichever certificate's key made the signature. That one must then be trusted.
        let has_signed = |certificate: &EndEntityCert| {
            algorithms.iter().any(|algorithm| {
                certificate
                    .verify_signature(*algorithm, &attributes, signer.signature.as_bytes())
                    .is_ok()
            })
        };
        let certificate = certificates
            .iter()
            .filter_map(|der| EndEntityCert::try_from(der).ok())
            .find(has_signed)
            .ok_or(TimestampError::Signature)?;
        let anchors: Vec<_> =
            self.0.iter().filter_map(|root| webpki::anchor_from_trusted_cert(root).ok()).collect();
        let (then, usage) = (
            UnixTime::since_unix_epoch(info.gen_time.to_unix_duration()),
            KeyUsage::required(TIME_STAMPING.as_bytes()),
        );
        certificate
            .verify_for_usage(
                webpki::ALL_VERIFICATION_ALGS,
                &anchors,
                &certificates,
                then,
                usage,
                None,
                None,
            )
            .map_err(TimestampError::Certificate)?;
        Ok((info, time))
    }
}

/// A token's time may have a fraction of a second (RFC 3161, section 2.4.2), which `der` refuses.
fn read_info(content: &[u8]) -> der::Result<(TstInfo, Time)> {
    let (mut fields, mut fraction) = (Vec::<Any>::from_der(content)?, Duration::ZERO);
    if let Some(field) = fields.iter_mut().find(|field| field.tag() == Tag::GeneralizedTime)
        && let Some(text) = str::from_utf8(field.value()).ok().and_then(|it| it.strip_suffix('Z'))
        && let Some((whole, digits)) = text.split_once('.')
        && let Ok(nanoseconds) = format!("{digits:0<9.9}").parse()
    {
        fraction = Duration::from_nanos(nanoseconds);
        *field = Any::new(Tag::GeneralizedTime, format!("{whole}Z").into_bytes())?;
    }
    let info = TstInfo::from_der(&fields.to_der()?)?;
    let time = Time::from(info.gen_time.to_system_time() + fraction);
    Ok((info, time))
}

type Algorithms = Vec<&'static dyn SignatureVerificationAlgorithm>;

/// What was signed (RFC 5652, section 5.4), if it names this content, and how it may have been.
fn signed_attributes(signer: &SignerInfo, content: &[u8]) -> Option<(Vec<u8>, Algorithms)> {
    let (digest, algorithms): (_, Algorithms) = match signer.digest_alg.oid {
        SHA_256 => (
            Sha256::digest(content).to_vec(),
            vec![
                ring::RSA_PKCS1_2048_8192_SHA256,
                ring::ECDSA_P256_SHA256,
                ring::ECDSA_P384_SHA256,
            ],
        ),
        SHA_384 => (
            Sha384::digest(content).to_vec(),
            vec![
                ring::RSA_PKCS1_2048_8192_SHA384,
                ring::ECDSA_P256_SHA384,
                ring::ECDSA_P384_SHA384,
            ],
        ),
        SHA_512 => (
            Sha512::digest(content).to_vec(),
            vec![ring::RSA_PKCS1_2048_8192_SHA512, ring::ED25519],
        ),
        _ => return None,
    };
    let attributes = signer.signed_attrs.as_ref()?;
    let value = |oid| {
        Some(attributes.iter().find(|attribute| attribute.oid == oid)?.values.get(0)?.value())
    };
    (value(CONTENT_TYPE)? == TST_INFO.as_bytes() && value(MESSAGE_DIGEST)? == digest)
        .then_some((attributes.to_der().ok()?, algorithms))
}
