//! How calls, replies and errors look on the network. Both ends use this module.

use arrow_flight::error::FlightError;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::{Code, Status};

use crate::{CallError, Failure, causes};

tonic::include_proto!("mesh.worker.v1");

/// The largest message that either end accepts. Rows are split into smaller ones.
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// An error travels in a header, and a header that is too large resets the whole connection.
const MAX_ERROR_CHARS: usize = 2000;
/// The last message of an upload carries this, so that a cut stream is never taken for a whole one.
pub const END_OF_UPLOAD: &[u8] = b"end";

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("protocol types have only string keys")
}

pub fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, CallError> {
    serde_json::from_slice(json).map_err(|error| {
        CallError::Refused(format!(
            "a message was not understood ({error})\n  hint: upgrade workers before coordinators"
        ))
    })
}

impl From<CallError> for Status {
    fn from(mut error: CallError) -> Status {
        let (code, text) = match &mut error {
            CallError::Busy => (Code::ResourceExhausted, None),
            CallError::Unreachable(text) => (Code::Unavailable, Some(text)),
            CallError::Refused(text) => (Code::FailedPrecondition, Some(text)),
            CallError::UnknownStep => (Code::NotFound, None),
            CallError::Engine(failure) => (Code::Aborted, Some(&mut failure.message)),
        };
        if let Some(text) = text {
            text.truncate(text.floor_char_boundary(MAX_ERROR_CHARS));
        }
        Status::with_details(code, code.description(), encode(&error).into())
    }
}

impl From<Status> for CallError {
    fn from(status: Status) -> CallError {
        if let Ok(error) = serde_json::from_slice(status.details()) {
            return error;
        }
        match status.code() {
            Code::Unauthenticated | Code::PermissionDenied | Code::Unimplemented | Code::OutOfRange => {
                CallError::Refused(status.message().to_owned())
            }
            _ => CallError::Unreachable(
                std::error::Error::source(&status).map_or(status.message().to_owned(), causes),
            ),
        }
    }
}

impl From<FlightError> for CallError {
    fn from(error: FlightError) -> CallError {
        match error {
            FlightError::Tonic(status) => (*status).into(),
            other => Failure::permanent(other.to_string()).into(),
        }
    }
}
