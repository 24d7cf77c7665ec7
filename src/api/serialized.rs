//! Values of any type that `serde` knows, in `postcard`'s format.
//!
//! A value travels as a `Result`. So a rank that cannot serialize its value still takes part in a collective, and its
//! peers get its error and do not wait.

use super::{Communicator, Sender, Status};
use crate::{Result, error::error};
use serde::{Serialize, de::DeserializeOwned};
use std::any::type_name;

fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    postcard::to_stdvec(&Ok::<_, &str>(value))
        .map_err(|cause| error!(Datatype, "a `{}` cannot be serialized: {cause}", type_name::<T>()))
}

/// What a rank sends in a collective, whether it has a value or not.
fn or_excuse(encoded: &Result<Vec<u8>>) -> std::borrow::Cow<'_, [u8]> {
    let excuse = |error: &crate::Error| postcard::to_stdvec(&Err::<(), _>(error.to_string())).unwrap_or_default();
    encoded.as_ref().map_or_else(|error| excuse(error).into(), Into::into)
}

fn decode<T: DeserializeOwned>(bytes: &[u8], from: usize) -> Result<T> {
    let name = type_name::<T>();
    match postcard::take_from_bytes::<Result<T, String>>(bytes) {
        Ok((Ok(value), [])) => Ok(value),
        Ok((Err(excuse), [])) => Err(error!(Datatype, "rank {from} has sent no value: {excuse}")),
        Ok((_, rest)) => Err(error!(Datatype, "rank {from} has sent no `{name}`: {} bytes are left over", rest.len())),
        Err(cause) => Err(error!(Datatype, "rank {from} has sent no `{name}`: {cause}")),
    }
}

fn decode_all<T: DeserializeOwned>((bytes, counts): (Vec<u8>, Vec<usize>)) -> Result<Vec<T>> {
    let mut rest = &bytes[..];
    let blocks = counts.iter().map(|&count| rest.split_off(..count).unwrap_or_default());
    blocks.enumerate().map(|(rank, block)| decode(block, rank)).collect()
}

/// # Serialized values
///
/// With the `serde` feature, these calls take strings, enums, maps and whatever else is `Serialize`. Bytes that make no
/// valid value are an error of the kind [`Datatype`](crate::ErrorKind::Datatype).
///
/// The format is [postcard](https://docs.rs/postcard)'s, which names no fields. So all ranks use the same type, and it
/// does without serde's `flatten`, `tag`, `untagged` and `skip_serializing_if`.
///
/// ```
/// let world = partita::init()?;
/// let names: Vec<String> = world.allgather_serialized(&format!("rank {}", world.rank()))?;
/// assert_eq!(names[0], "rank 0");
/// # world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
impl Communicator {
    /// Sends one value, as [`send`](Self::send) does.
    pub fn send_serialized<T: Serialize + ?Sized>(&self, value: &T, to: usize, tag: i32) -> Result<()> {
        self.send(&encode(value)?, to, tag)
    }

    /// Waits for a value from [`send_serialized`](Self::send_serialized).
    pub fn receive_serialized<T: DeserializeOwned>(
        &self,
        from: impl Sender,
        tag: impl Into<Option<i32>>,
    ) -> Result<(T, Status)> {
        let (bytes, status) = self.receive_vec(from, tag)?;
        Ok((decode(&bytes, status.source)?, status))
    }

    /// The root's value. The other ranks' are ignored, and may be `None`.
    pub fn broadcast_serialized<T: Serialize + DeserializeOwned>(&self, value: Option<T>, root: usize) -> Result<T> {
        if root != self.rank() {
            let mut bytes = super::data::zeroed(self.broadcast_one(0usize, root)?)?;
            return self.broadcast(&mut bytes, root).and_then(|()| decode(&bytes, root));
        }
        let value = value.ok_or_else(|| error!(Argument, "the root of a broadcast has passed `None`"));
        let encoded = value.as_ref().map_err(Clone::clone).and_then(encode);
        let (mut bytes, own) = match encoded {
            Ok(bytes) => (bytes, value),
            Err(error) => (or_excuse(&Err(error.clone())).into_owned(), Err(error)),
        };
        self.broadcast_one(bytes.len(), root)?;
        self.broadcast(&mut bytes, root).and(own)
    }

    /// Gives the root every rank's value, in order. The other ranks get an empty vector.
    pub fn gather_serialized<T: Serialize + DeserializeOwned>(&self, value: &T, root: usize) -> Result<Vec<T>> {
        let encoded = encode(value);
        let all = self.gather_vec(&or_excuse(&encoded), root);
        encoded.and(all).and_then(decode_all)
    }

    /// All ranks' values, in order.
    pub fn allgather_serialized<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        decode_all(self.allgather_vec(&or_excuse(&encode(value)))?)
    }
}
