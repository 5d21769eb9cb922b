//! A server's URL, which is never shown with its password.

use std::fmt;

use url::{Position, Url};

use crate::config::require;
use crate::error::{Error, Result};

#[derive(Clone)]
pub struct Address(Url);

impl Address {
    pub fn parse(text: &str, schemes: &[&str]) -> Result<Self> {
        let form = format!(
            "write {}://USER:PASSWORD@HOST:PORT, with any of @ / ? # % in the password percent-encoded",
            schemes[0]
        );
        let refuse =
            |fault: &dyn fmt::Display| Error::invalid(format_args!("the URL is not valid: {fault}; {form}"));
        let url = Url::parse(text.trim()).map_err(|cause| refuse(&cause))?;
        if !schemes.contains(&url.scheme()) {
            return Err(refuse(&format_args!("its scheme is not {}", schemes.join(" or "))));
        }
        // Part of a password would be taken for the host or the path, and be shown in messages.
        if url[Position::BeforePath..].contains('@') {
            return Err(refuse(&"it has an @ after its host"));
        }
        Ok(Self(url))
    }

    /// With the password.
    pub fn url(&self) -> &Url {
        &self.0
    }

    /// Takes out a parameter that the client would not know.
    pub fn take(&mut self, name: &str) -> Option<String> {
        let value = self.0.query_pairs().find(|(key, _)| key == name)?.1.into_owned();
        let others = self.0.query()?.split('&').filter(|pair| pair.split('=').next() != Some(name));
        let others = Vec::from_iter(others).join("&");
        self.0.set_query(Some(others.as_str()).filter(|others| !others.is_empty()));
        Some(value)
    }

    /// Takes out a parameter whose value, in any letter case, must be one of `choices`.
    pub fn take_choice(&mut self, name: &str, choices: &[&'static str]) -> Result<Option<&'static str>> {
        let Some(value) = self.take(name) else { return Ok(None) };
        let choice = choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(&value));
        require(choice.is_some(), format_args!("{self}: `{name}` must be one of {}", choices.join(", ")))?;
        Ok(choice)
    }

    pub fn blame(&self, error: Error) -> Error {
        error.context(self)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.0.scheme(), &self.0[Position::BeforeHost..Position::AfterPath])
    }
}
