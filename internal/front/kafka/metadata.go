package kafka

func metadataAPIs() []api { return nil }
