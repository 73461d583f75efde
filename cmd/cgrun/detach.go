package main

import "errors"

func (l *launch) runDetached() error {
	return l.refuse(errors.New("--detach is not supported yet"))
}
