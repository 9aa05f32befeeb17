package kafka

func offsetAPIs() []api { return nil }
