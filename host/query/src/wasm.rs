//! `LANGUAGE WASM` functions: where their modules come from, and how a query calls them.

use std::sync::Arc;

use datafusion::arrow::array::new_empty_array;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::ScalarUDF;
use lakewarden_policies::*;
use lakewarden_sandbox::MAX_MODULE_BYTES;
use lakewarden_sql::{ModuleSource, WasmDefinition, arrow_type};
use lakewarden_storage::SourceFile;
use object_store::ObjectStoreExt;

use crate::paths::files_at;
use crate::stores::Stores;

/// Copies the module into the metastore, so that a later change to its file changes nothing.
pub async fn store_module(stores: &Stores, WasmDefinition { source, handler }: &WasmDefinition) -> Result<WasmCode> {
    let bytes = match source {
        ModuleSource::Bytes(given) => given.clone(),
        ModuleSource::Path(path) => {
            let files = files_at(stores, stores.caller().decider(), path).await?;
            let [SourceFile { store, meta, .. }] = &*files else { bail!(IoError, "{path} is not one file.") };
            // One byte over the limit is enough for the module to be refused.
            let bytes = store.get_range(&meta.location, 0..meta.size.min(MAX_MODULE_BYTES as u64 + 1)).await;
            bytes.map_err(|error| store.failed(error))?.into()
        }
    };
    Ok(WasmCode { module: stores.store().put_module(&bytes)?, handler: handler.clone() })
}

/// Each use gets its own instances, so nothing passes between statements, principals, or a mask and its reader.
fn instantiate(
    stores: &Stores,
    definition: &Function,
    code: &WasmCode,
) -> Result<(lakewarden_sandbox::Function, Vec<DataType>, DataType)> {
    let parameters =
        definition.parameters.iter().map(|parameter| arrow_type(&parameter.data_type)).collect::<Result<_>>()?;
    let returns = arrow_type(&definition.returns)?;
    Ok((
        stores.resources().sandbox()?.function(
            &code.module,
            || stores.store().module(&code.module),
            &code.handler,
            &returns,
        )?,
        parameters,
        returns,
    ))
}

/// Calls a new function on no rows, which shows whether the module fits its declaration.
pub fn check_module(stores: &Stores, definition: &Function) -> Result<()> {
    let Some(code) = &definition.wasm else { return Ok(()) };
    let (function, parameters, _) = instantiate(stores, definition, code)?;
    function.call(&parameters.iter().map(new_empty_array).collect::<Vec<_>>(), 0).map(drop)
}

/// For a Wasm function, the one name in its body and what that runs.
pub(crate) fn wasm_code(stores: &Stores, object: &Securable) -> Result<Option<(FullName, Arc<ScalarUDF>)>> {
    let Details::Function(definition @ Function { wasm: Some(code), .. }) = &object.details else {
        return Ok(None);
    };
    let ((function, parameters, returns), name) =
        (instantiate(stores, definition, code)?, object.full_name().to_string());
    Ok(Some((
        FullName(vec![code.name()?]),
        Arc::new(lakewarden_interceptor::wasm_udf(name, function, parameters, returns)),
    )))
}
