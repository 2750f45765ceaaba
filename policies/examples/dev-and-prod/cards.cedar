@id("personal-data-stays-in-prod")
forbid (principal, action == Action::"unmask", resource is Column in Catalog::"${product}_prod")
when { resource.hasTag("pii") }
unless { context.workspace == Workspace::"prod" };
