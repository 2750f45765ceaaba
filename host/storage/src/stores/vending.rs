//! Short-lived keys that open one folder, for another engine.

use std::time::Duration;

use lakewarden_audit::Audited;
use lakewarden_policies::{ErrorClass, Result, bail};
use lakewarden_sql::Credential;
use serde_json::json;

use super::assumed_role::AssumedRole;
use super::failures::carried;
use super::paths::Root;
use crate::stores::cloud::{aws_keys, http_options};
use crate::stores::paths::Folder;

pub struct AwsKeys {
    pub access_key_id: String,
    pub secret_access_key: String,
    pub session_token: String,
}

pub async fn vend_keys(
    _: Audited,
    credential: &Credential,
    folder: &Folder,
    writes: bool,
    lifetime: Duration,
) -> Result<AwsKeys> {
    let bucket = match &folder.root {
        Root::Bucket(root) if let Some(bucket) = root.strip_prefix("s3://") => bucket,
        _ => bail!(UnsupportedStatement, "Temporary credentials are given only for tables on S3."),
    };
    let inside: String = folder.segments().iter().map(|segment| format!("{segment}/")).collect();
    // In a policy, these would match other folders too.
    if inside.contains(['*', '?', '$']) {
        bail!(UnsupportedStatement, "No credential can be limited to a folder whose name holds *, ? or $.");
    }
    let writing = ["s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"].into_iter().filter(|_| writes);
    let actions: Vec<_> = writing.chain(["s3:GetObject"]).collect();
    let policy = json!({"Version": "2012-10-17", "Statement": [
        {"Effect": "Allow", "Action": actions, "Resource": [format!("arn:aws:s3:::{bucket}/{inside}*")]},
        {
            "Effect": "Allow", "Action": ["s3:ListBucket"], "Resource": [format!("arn:aws:s3:::{bucket}")],
            "Condition": {"StringLike": {"s3:prefix": [format!("{inside}*")]}},
        },
    ]});
    let policy = policy.to_string();
    let ask = async {
        let base = aws_keys(credential, &format!("s3://{bucket}"))?;
        AssumedRole::new(credential, Some((&policy, lifetime)), base, &http_options(credential))?.assume().await
    };
    // The library's own message can quote a key.
    let failed = || ErrorClass::IoError.error("The table's storage credential gave no temporary keys.");
    let keys = ask.await.map_err(|error| carried(&error).unwrap_or_else(failed))?;
    Ok(AwsKeys {
        access_key_id: keys.key_id,
        secret_access_key: keys.secret_key,
        session_token: keys.token.unwrap_or_default(),
    })
}
