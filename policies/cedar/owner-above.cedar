// An owner manages everything below, which gives no data.
@id("owner-above")
permit (principal, action == Action::"manage", resource)
when { principal in resource.owners_above };
