@id("own-regions")
forbid (principal, action == Action::"read_row", resource == Table::"main.default.by_region")
unless { principal in Group::"auditors" }
unless { principal has regions && context.row has region && principal.regions.contains(context.row.region) }
unless { principal == User::"etl" && context.row has region && (context.row.region like "a%*\*" || context.row.region like "*\\*") };

@id("mask-secrets")
@mask("main.default.initial")
forbid (principal, action == Action::"unmask", resource is Column in Catalog::"main")
when { resource.hasTag("secret") }
unless { principal has clearance && principal.clearance >= 3 };

// A row without a level is hidden, and one without an amount is shown.
@id("clearance")
forbid (principal in Group::"staff", action == Action::"read_row", resource == Table::"main.default.by_clearance")
unless { principal has clearance && context.row has level && context.row.level <= principal.clearance };

@id("large-or-closed")
forbid (principal, action == Action::"read_row", resource == Table::"main.default.by_clearance")
when { (context.row has amount && context.row.amount.greaterThan(decimal("100.0"))) || (context.row has open && !context.row.open) }
unless { principal has team && context.row has team && context.row.team == principal.team };

@id("no-amounts")
forbid (principal, action == Action::"unmask", resource == Column::"main.default.by_clearance.amount")
unless { principal in Group::"eu" };

@id("nothing-nested")
forbid (principal, action == Action::"unmask", resource is Column in Table::"main.default.nested")
unless { resource == Column::"main.default.nested.id" };
