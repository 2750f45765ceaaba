//! Checks AWS's Signature Version 4 in a request's headers.

use chrono::NaiveDateTime;
use http::request::Parts;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::digest::{SHA256, digest};
use ring::hmac;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const MAX_SKEW_SECONDS: i64 = 900;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(crate) fn header<'a>(request: &'a Parts, name: &str) -> Option<&'a str> {
    match request.headers.get(name) {
        // HTTP/2 has the host in its URL.
        None if name == "host" => Some(request.uri.authority()?.as_str()),
        value => value?.to_str().ok(),
    }
}

/// `now` is in Unix seconds.
pub(crate) fn is_signed(request: &Parts, key_id: &str, secret: &str, now: i64) -> bool {
    check(request, key_id, secret, now).is_some()
}

fn check(request: &Parts, key_id: &str, secret: &str, now: i64) -> Option<()> {
    let authorization = header(request, "authorization")?.strip_prefix(ALGORITHM)?;
    let field =
        |name: &str| authorization.split(',').find_map(|part| part.trim().strip_prefix(name)?.strip_prefix('='));
    let scope = field("Credential")?.strip_prefix(key_id)?.strip_prefix('/')?;
    let (signed, time) = (field("SignedHeaders")?, header(request, "x-amz-date")?);
    let skew = NaiveDateTime::parse_from_str(time, "%Y%m%dT%H%M%SZ").ok()?.and_utc().timestamp() - now;
    (skew.abs() <= MAX_SKEW_SECONDS).then_some(())?;

    let line =
        |name| Some(format!("{name}:{}\n", header(request, name)?.split_whitespace().collect::<Vec<_>>().join(" ")));
    let headers = signed.split(';').map(line).collect::<Option<String>>()?;
    let escaped = |text: &str| utf8_percent_encode(text, ESCAPED).to_string();
    let query = url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
    let mut query: Vec<_> = query.map(|(name, value)| [escaped(&name), escaped(&value)]).collect();
    query.sort();
    let query = query.iter().map(|pair| pair.join("=")).collect::<Vec<_>>().join("&");
    let payload = header(request, "x-amz-content-sha256")?;
    let canonical = format!("{}\n{}\n{query}\n{headers}\n{signed}\n{payload}", request.method, request.uri.path());

    let text = format!("{ALGORITHM}\n{time}\n{scope}\n{}", hex::encode(digest(&SHA256, canonical.as_bytes())));
    let key = |bytes: &[u8]| hmac::Key::new(hmac::HMAC_SHA256, bytes);
    let signing_key = scope
        .split('/')
        .fold(key(format!("AWS4{secret}").as_bytes()), |outer, part| key(hmac::sign(&outer, part.as_bytes()).as_ref()));
    hmac::verify(&signing_key, text.as_bytes(), &hex::decode(field("Signature")?).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of the example "GET Object" in Amazon S3's reference.
    fn request(path: &str) -> Parts {
        let authorization = "AWS4-HMAC-SHA256 Credential=AKIAIOSFODNN7EXAMPLE/20130524/us-east-1/s3/aws4_request,\
            SignedHeaders=host;range;x-amz-content-sha256;x-amz-date,\
            Signature=f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41";
        let request = http::Request::get(path)
            .header("host", "examplebucket.s3.amazonaws.com")
            .header("authorization", authorization)
            .header("range", "bytes=0-9")
            .header("x-amz-content-sha256", hex::encode(digest(&SHA256, b"")))
            .header("x-amz-date", "20130524T000000Z");
        request.body(()).unwrap().into_parts().0
    }

    #[test]
    fn a_signature_holds_for_one_path_key_and_time() {
        let (id, secret, time) = ("AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", 1_369_353_600);
        assert!(is_signed(&request("/test.txt"), id, secret, time));
        assert!(!is_signed(&request("/other.txt"), id, secret, time));
        assert!(!is_signed(&request("/test.txt"), "OTHER", secret, time));
        assert!(!is_signed(&request("/test.txt"), id, "other", time));
        assert!(!is_signed(&request("/test.txt"), id, secret, time + 901));
    }
}
