// For acme_app this becomes the SQL filter `tenant IN ('acme')`, which skips the other tenants' files.
@id("own-tenants-only")
forbid (principal, action == Action::"read_row", resource in Catalog::"saas")
when { resource.hasTag("rows") && resource.getTag("rows") == "per tenant" }
unless { principal in Group::"billing" }
unless { principal has tenants && context.row has tenant && principal.tenants.contains(context.row.tenant) };
