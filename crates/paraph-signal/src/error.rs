//! The protocol's failure codes, and an error that adds the cause in words.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A code, which may go on the wire, and a message, which may name local paths and never does.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code}: {message}")]
pub struct Error {
    pub code: Code,
    pub message: String,
}

macro_rules! codes {
    ($($name:ident = $wire:literal,)*) => {
        /// Why something failed.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Code { $($name,)* }

        impl Code {
            /// The code as ITHURIEL/1 spells it.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$name => $wire,)* }
            }
        }
    };
}

codes! {
    // A file, an argument or a setting of this machine. The protocol has one code for them all.
    Local = "error",

    InvalidJson = "invalid-json",
    InvalidJsonEncoding = "invalid-json-encoding",
    DuplicateJsonKey = "duplicate-json-key",
    InvalidEnvelope = "invalid-envelope",
    InvalidTimestamp = "invalid-timestamp",
    InvalidSignatureEncoding = "invalid-signature-encoding",

    RecipientPolicyRequired = "recipient-policy-required",
    RecipientMismatch = "recipient-mismatch",
    KindNotAllowed = "kind-not-allowed",
    SchemeNotAllowed = "scheme-not-allowed",
    IssuedInFuture = "issued-in-future",
    Expired = "expired",
    InvalidExpiry = "invalid-expiry",
    TtlExceeded = "ttl-exceeded",
    UntrustedSenderKey = "untrusted-sender-key",
    MissingSignature = "missing-signature",
    InvalidSignature = "invalid-signature",
    CanonicalDigestMismatch = "canonical-digest-mismatch",
    ObjectBindingRejected = "object-binding-rejected",
    ObjectBindingPolicyFailed = "object-binding-policy-failed",
    AlreadyAccepted = "already-accepted",
    NonceConflict = "nonce-conflict",
    EnvelopeIdConflict = "envelope-id-conflict",

    InvalidTrustRecord = "invalid-trust-record",
    InvalidTrustStore = "invalid-trust-store",
    DuplicateTrustKey = "duplicate-trust-key",
    TrustKeyConflict = "trust-key-conflict",
    RecipientOwnershipMismatch = "recipient-ownership-mismatch",
    RecipientOwnershipConflict = "recipient-ownership-conflict",

    DatabaseMissing = "database-missing",
    DatabaseSchemaUnsupported = "database-schema-unsupported",
    DatabaseRoleMismatch = "database-role-mismatch",
    Storage = "receiver-storage-error",
    Internal = "receiver-internal-error",
    InboxCapacityExceeded = "inbox-capacity-exceeded",
    InboxRecordLimitExceeded = "inbox-record-limit-exceeded",
    SnapshotNotRetained = "snapshot-not-retained",
    NotFound = "not-found",
    SecretStdoutForbidden = "secret-stdout-forbidden",

    ResolverNotAllowed = "resolver-not-allowed",
    ResolverSchemeCollision = "resolver-scheme-collision",
    InvalidResolver = "invalid-resolver",
    InvalidResolverFlag = "invalid-resolver-flag",
    ResolverPluginFailed = "resolver-plugin-failed",
    ResolverCommandFailed = "resolver-command-failed",
    CanonicalTooLarge = "canonical-too-large",
    CanonicalResolutionFailed = "canonical-resolution-failed",
    InvalidFileUri = "invalid-file-uri",
    FileRootPolicyRequired = "file-root-policy-required",
    FileRootNotAllowed = "file-root-not-allowed",
    FileResolutionFailed = "file-resolution-failed",
    FileNotRegular = "file-not-regular",

    HttpHostPolicyRequired = "http-host-policy-required",
    HttpHostNotAllowed = "http-host-not-allowed",
    InvalidHttpAuthority = "invalid-http-authority",
    HttpsRequired = "https-required",
    HttpResolutionFailed = "http-resolution-failed",
    HttpPrivateAddressBlocked = "http-private-address-blocked",
    HttpDeadlineExceeded = "http-deadline-exceeded",
    HttpRedirectBlocked = "http-redirect-blocked",
    HttpStatusNonsuccess = "http-status-nonsuccess",
    HttpDeliveryFailed = "http-delivery-failed",
    HttpResponseTooLarge = "http-response-too-large",
    TransportFailed = "transport-failed",
    TransportSchemeCollision = "transport-scheme-collision",
    TransportResponseTooLarge = "transport-response-too-large",

    InvalidRequest = "invalid-request",
    RequestTimeout = "request-timeout",
    RateLimited = "rate-limited",
    Overloaded = "overloaded",
    UnsupportedMediaType = "unsupported-media-type",
    InvalidContentLength = "invalid-content-length",
    InvalidBodySize = "invalid-body-size",
    Unauthorized = "unauthorized",

    InvalidEnrollmentInvite = "invalid-enrollment-invite",
    InvalidEnrollmentClaim = "invalid-enrollment-claim",
    InvalidEnrollmentToken = "invalid-enrollment-token",
    InvalidEnrollmentSignature = "invalid-enrollment-signature",
    EnrollmentClockWindow = "enrollment-clock-window",
    EnrollmentInviteNotFound = "enrollment-invite-not-found",
    EnrollmentIdentityMismatch = "enrollment-identity-mismatch",
    EnrollmentInviteExpired = "enrollment-invite-expired",
    EnrollmentInviteConsumed = "enrollment-invite-consumed",
    EnrollmentInternalError = "enrollment-internal-error",

    InvalidDeliveryTicket = "invalid-delivery-ticket",
    DeliveryTicketRequired = "delivery-ticket-required",
    TicketArgvForbidden = "ticket-argv-forbidden",
    MailboxFull = "mailbox-full",
    InvalidLimitBytes = "invalid-limit-bytes",
    InvalidCursor = "invalid-cursor",
    InvalidAck = "invalid-ack",
    RelayPageTooSmall = "relay-page-too-small",
    RelayResponseTooLarge = "relay-response-too-large",
    RelayHttpStatus = "relay-http-status",
    InvalidRelayDiscovery = "invalid-relay-discovery",
    UnsafeRelayDiscovery = "unsafe-relay-discovery",
    RelayDiscoveryFailed = "relay-discovery-failed",
    RelayDiscoveryNotConfigured = "relay-discovery-not-configured",

    LearnPromotionForbidden = "learn-promotion-forbidden",
    LearnScopeDenied = "learn-scope-denied",
    LearnQuotaExceeded = "learn-quota-exceeded",
    LearnExtractorInvalid = "learn-extractor-invalid",
    LearnReceiptMissing = "learn-receipt-missing",
    LearnStoreIsolated = "learn-store-isolated",
}

impl Code {
    /// An error with this code.
    pub fn because(self, message: impl Display) -> Error {
        Error { code: self, message: message.to_string() }
    }
}

impl Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Error {
    /// The protocol's form of a failure, with the cause added.
    pub(crate) fn report(&self) -> serde_json::Value {
        serde_json::json!({"accepted": false, "error": self.code.as_str(), "message": self.message})
    }

    /// The same cause under another code.
    pub(crate) fn recode(self, code: Code) -> Self {
        Self { code, ..self }
    }

    /// Gives a caller's own name to one general code, and leaves the others.
    pub(crate) fn rename(self, from: Code, to: Code) -> Self {
        if self.code == from { self.recode(to) } else { self }
    }

    /// Says which file the error is about.
    pub(crate) fn in_file(self, path: &Path) -> Self {
        self.code.because(format_args!("{}: {}", path.display(), self.message))
    }

    /// For `map_err` on an operation on `path`.
    pub(crate) fn io<E: Into<io::Error>>(path: &Path) -> impl Fn(E) -> Self {
        move |error| Code::Local.because(error.into()).in_file(path)
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(
                rusqlite::ErrorCode::DatabaseBusy | rusqlite::ErrorCode::FileLockingProtocolFailed,
            ) => Code::Overloaded.because("another process keeps the database locked; try again"),
            Some(rusqlite::ErrorCode::SystemIoFailure | rusqlite::ErrorCode::CannotOpen) => {
                Code::Storage.because(format!("{error}; see whether its disk is full or failing"))
            }
            _ => Code::Storage.because(error),
        }
    }
}

/// Returns an error with the given code and message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $code:expr, $($message:tt)+) => {
        if !$condition {
            return Err($code.because(format_args!($($message)+)));
        }
    };
}
pub(crate) use ensure;
