//go:build !linux

package rehearse

import "errors"

func (Caller) connect(_, _ string) error {
	return errors.New("this is not a control-plane node, since those run Linux")
}
