// An owner holds every privilege on the object itself, but for EXTERNAL USE SCHEMA.
@id("owner")
permit (principal, action in [Action::"all_privileges", Action::"manage"], resource)
when { principal in resource.owner };
