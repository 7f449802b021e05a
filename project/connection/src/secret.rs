use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

const MASK: &str = "***";

/// Text that never prints and cannot be serialized.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Secret {
        Secret(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Strikes the secret out of text that came from elsewhere.
    pub fn redact(&self, text: &str) -> String {
        if self.0.is_empty() { text.to_owned() } else { text.replace(&self.0, MASK) }
    }

    /// Whether a free-form setting of this name is likely to hold a credential.
    fn is_named_by(key: &str) -> bool {
        let key = key.to_lowercase();
        ["secret", "password", "token", "credential", "connection_string", "authorization"]
            .iter()
            .any(|word| key.contains(word))
            || key.ends_with("key")
    }
}

impl FromStr for Secret {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Secret, Infallible> {
        Ok(Secret::new(text))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// The values of the free-form settings that look like credentials.
pub(crate) fn credentials_among(pairs: &[(String, Secret)]) -> impl Iterator<Item = Secret> {
    pairs.iter().filter(|(key, _)| Secret::is_named_by(key)).map(|(_, value)| value.clone())
}
