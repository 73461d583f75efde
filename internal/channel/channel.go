// Package channel looks at channels that announce something by being closed.
package channel

// IsClosed reports, without waiting, whether c has been closed. Nothing may be sent on c.
func IsClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
