//go:build clients

package tier

func init() { againstS3 = true }
