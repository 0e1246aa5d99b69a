//! Ties a guard to bytes, since a server goes on writing a body's bytes after it has dropped the
//! body.

use bytes::Bytes;

/// The guard is dropped with the last copy of the bytes.
pub fn bytes_holding(
    bytes: impl AsRef<[u8]> + Send + 'static,
    guard: impl Send + 'static,
) -> Bytes {
    struct Guarded<B, G>(B, G);

    impl<B: AsRef<[u8]>, G> AsRef<[u8]> for Guarded<B, G> {
        fn as_ref(&self) -> &[u8] {
            self.0.as_ref()
        }
    }

    Bytes::from_owner(Guarded(bytes, guard))
}
