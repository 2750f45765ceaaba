//! A Wasm function as DataFusion calls it.

use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use lakewarden_functions::errors::carry;
use lakewarden_policies::Error;

pub fn wasm_udf(
    name: String,
    function: lakewarden_sandbox::Function,
    parameters: Vec<DataType>,
    returns: DataType,
) -> ScalarUDF {
    let types = if parameters.is_empty() { TypeSignature::Nullary } else { TypeSignature::Exact(parameters.clone()) };
    WasmUdf { signature: Signature::new(types, Volatility::Volatile), name, function, parameters, returns }.into()
}

/// It is volatile, so that the optimizer neither runs it nor moves it.
struct WasmUdf {
    name: String,
    function: lakewarden_sandbox::Function,
    signature: Signature,
    parameters: Vec<DataType>,
    returns: DataType,
}

impl std::fmt::Debug for WasmUdf {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for WasmUdf {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for WasmUdf {}

impl std::hash::Hash for WasmUdf {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for WasmUdf {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let typed = |(argument, wanted): (&ColumnarValue, _)| Ok(cast(&argument.to_array(call.number_rows)?, wanted)?);
        let arguments =
            call.args.iter().zip(&self.parameters).map(typed).collect::<datafusion::error::Result<Vec<_>>>()?;
        let named =
            |error: Error| carry(error.class.error(format_args!("In the function {}: {}", self.name, error.message)));
        self.function.call(&arguments, call.number_rows).map(ColumnarValue::Array).map_err(named)
    }
}
