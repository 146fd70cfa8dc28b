"""How well a fit describes and predicts its data, alone or beside others."""
