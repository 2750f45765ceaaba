// Rows and values are visible unless a policy forbids them.
@id("open-by-default")
permit (principal, action in [Action::"read_row", Action::"unmask", Action::"bypass_filter"], resource);
