//! Short-lived keys that open one folder, for another engine.

use std::time::Duration;

use lakewarden_audit::Audited;
use lakewarden_policies::{ErrorClass, Result, bail};
use lakewarden_sql::Credential;
use serde_json::{Value, json};

use super::assumed_role::{AssumedRole, is_on_aws, partition};
use super::failures::carried;
use super::paths::Root;
use crate::stores::cloud::{aws_keys, http_options};
use crate::stores::paths::Folder;

pub struct AwsKeys {
    pub access_key_id: String,
    pub secret_access_key: String,
    pub session_token: String,
    /// In Unix seconds.
    pub expires_at: i64,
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
    let policy = session_policy(credential, bucket, &inside, writes).to_string();
    let ask = async {
        let base = aws_keys(credential, &format!("s3://{bucket}"))?;
        AssumedRole::new(credential, Some((&policy, lifetime)), base, &http_options(credential))?.lease().await
    };
    // The library's own message can quote a key.
    let failed = || ErrorClass::IoError.error("The table's storage credential gave no temporary keys.");
    let lease = ask.await.map_err(|error| carried(&error).unwrap_or_else(failed))?;
    Ok(AwsKeys {
        access_key_id: lease.keys.key_id.clone(),
        secret_access_key: lease.keys.secret_key.clone(),
        session_token: lease.keys.token.clone().unwrap_or_default(),
        expires_at: chrono::DateTime::<chrono::Utc>::from(lease.ends).timestamp(),
    })
}

fn session_policy(credential: &Credential, bucket: &str, inside: &str, writes: bool) -> Value {
    let bucket = format!("arn:{}:s3:::{bucket}", partition(credential));
    let objects = format!("{bucket}/{inside}*");
    let writing = ["s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"].into_iter().filter(|_| writes);
    let mut statements = vec![
        json!({"Effect": "Allow", "Action": writing.chain(["s3:GetObject"]).collect::<Vec<_>>(), "Resource": [objects]}),
        json!({
            "Effect": "Allow", "Action": ["s3:ListBucket"], "Resource": [bucket],
            "Condition": {"StringLike": {"s3:prefix": [format!("{inside}*")]}},
        }),
    ];
    // Other servers refuse a policy with actions that they do not know.
    if credential.option("endpoint").is_none_or(is_on_aws) {
        let actions: Vec<_> = ["kms:Decrypt"].into_iter().chain(writes.then_some("kms:GenerateDataKey")).collect();
        // With a bucket key, S3 names the bucket in place of the object.
        let through_s3 =
            json!({"kms:ViaService": "s3.*.amazonaws.com*", "kms:EncryptionContext:aws:s3:arn": [bucket, objects]});
        statements.push(
            json!({"Effect": "Allow", "Action": actions, "Resource": ["*"], "Condition": {"StringLike": through_s3}}),
        );
    }
    json!({"Version": "2012-10-17", "Statement": statements})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stores::assumed_role::tests::credential;

    #[test]
    fn keys_name_their_partition_and_use_kms_only_through_s3() {
        let policy = |options, writes| session_policy(&credential(options), "b", "t/", writes).to_string();
        let (reading, writing) =
            (policy(&[("region", "us-gov-west-1")], false), policy(&[("region", "cn-north-1")], true));
        assert!(reading.contains("arn:aws-us-gov:s3:::b/t/*") && writing.contains("arn:aws-cn:s3:::b/t/*"));
        assert!(
            reading.contains("kms:Decrypt")
                && reading.contains("kms:ViaService")
                && !reading.contains("GenerateDataKey")
        );
        assert!(writing.contains("kms:GenerateDataKey"));
        assert!(!policy(&[("endpoint", "http://127.0.0.1:1")], true).contains("kms"));
    }
}
