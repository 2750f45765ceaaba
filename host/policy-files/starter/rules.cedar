// Rows and values are visible unless a rule forbids them. A forbid binds owners too.

// A column mask: outside `privacy`, columns tagged pii = "email" show only the domain.
@id("mask-emails")
@mask("main.default.domain_only")
forbid (principal, action == Action::"unmask", resource is Column in Catalog::"main")
when { resource.hasTag("pii") && resource.getTag("pii") == "email" }
unless { principal in Group::"privacy" };

// A row filter: in tables tagged `regional`, analysts see their own regions.
// A NULL is an absent attribute, so test with `has` before you read a column.
@id("own-regions")
forbid (principal in Group::"analysts", action == Action::"read_row", resource in Catalog::"main")
when { resource.hasTag("regional") }
unless { principal has regions && context.row has region && principal.regions.contains(context.row.region) };
