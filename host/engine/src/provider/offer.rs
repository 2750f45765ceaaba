//! A recipient's request about one table.

use lakewarden_policies::*;

use crate::provider::lines::Capabilities;
use crate::provider::links::Route;
use crate::provider::requests::{Part, Question};

/// One request, once its table is known.
pub(crate) struct Offer {
    pub(crate) share: ObjectId,
    pub(crate) name: [Name; 3],
    pub(crate) part: Part,
    pub(crate) question: Question,
    pub(crate) client: Capabilities,
}

impl Offer {
    pub(crate) fn route(&self) -> Route {
        let [_, schema, table] = self.name.clone();
        Route(self.share, [schema, table])
    }
}
