//! Where recipients reach this home, and how long a file's URL lasts.

use std::time::Duration;

use lakewarden_policies::{Result, bail};
use url::Url;

/// The path of the protocol's routes, below the public URL.
pub const ROOT: &str = "/delta-sharing";

const DEFAULT_URL: &str = "http://127.0.0.1:8080";
const MAX_URL_LIFETIME: Duration = Duration::from_secs(12 * 3_600);

#[derive(Clone)]
pub(crate) struct SharingSettings {
    public_url: String,
    pub(crate) url_lifetime: Duration,
}

impl Default for SharingSettings {
    fn default() -> Self {
        let public_url = std::env::var("LAKEWARDEN_PUBLIC_URL").ok().filter(|url| !url.is_empty());
        Self {
            public_url: public_url.unwrap_or_else(|| DEFAULT_URL.to_owned()),
            url_lifetime: Duration::from_secs(900),
        }
    }
}

/// Without its last slash. No message repeats it, since it may hold a password.
pub(crate) fn plain_url(text: &str) -> Result<String> {
    let is_plain = |url: &Url| {
        url.username().is_empty() && url.password().is_none() && url.query().is_none() && url.fragment().is_none()
    };
    match Url::parse(text.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && is_plain(&url) => {
            Ok(url.as_str().trim_end_matches('/').to_owned())
        }
        _ => bail!(
            InvalidArgument,
            "A public URL, and a provider's, starts with http:// or https://, and has no user or query."
        ),
    }
}

/// That of the Lakewarden at a public URL.
pub(crate) fn endpoint_at(url: &str) -> Result<String> {
    Ok(format!("{}{ROOT}", plain_url(url)?.trim_end_matches(ROOT)))
}

impl SharingSettings {
    pub(crate) fn new(public_url: &str, url_lifetime: Duration) -> Result<Self> {
        if url_lifetime.is_zero() || url_lifetime > MAX_URL_LIFETIME {
            bail!(InvalidArgument, "A file's URL lasts from 1 to {} seconds.", MAX_URL_LIFETIME.as_secs());
        }
        Ok(Self { public_url: plain_url(public_url)?, url_lifetime })
    }

    pub(crate) fn endpoint(&self) -> Result<String> {
        endpoint_at(&self.public_url)
    }
}
