//go:build !linux

package rehearse

func (Caller) connect(_, _ string) error { return errCannotAct }
