// An independent check of specledger's evidence, with Go's checksum database packages.
//
// usage: verifier KEY FILE
//
// FILE is a signed checkpoint or a tlog-proof. It prints the size of the signed log.
package main

import (
	"encoding/base64"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func openCheckpoint(key, signed string) (int64, tlog.Hash) {
	verifier := must(note.NewVerifier(key))
	lines := strings.Split(must(note.Open([]byte(signed), note.VerifierList(verifier))).Text, "\n")
	if lines[0] != verifier.Name() {
		log.Fatalf("the origin is %q", lines[0])
	}
	return must(strconv.ParseInt(lines[1], 10, 64)), must(tlog.ParseHash(lines[2]))
}

func checkProof(key, text string) int64 {
	head, signed, _ := strings.Cut(text, "\n\n")
	size, root := openCheckpoint(key, signed)
	lines := strings.Split(head, "\n")
	event := must(base64.StdEncoding.DecodeString(strings.TrimPrefix(lines[1], "extra ")))
	index := must(strconv.ParseInt(strings.TrimPrefix(lines[2], "index "), 10, 64))
	var path tlog.RecordProof
	for _, line := range lines[3:] {
		path = append(path, must(tlog.ParseHash(line)))
	}
	return must(size, tlog.CheckRecord(path, size, root, index, tlog.RecordHash(event)))
}

func main() {
	key, text := os.Args[1], string(must(os.ReadFile(os.Args[2])))
	if strings.HasPrefix(text, "c2sp.org/tlog-proof@v1\n") {
		fmt.Println(checkProof(key, text))
		return
	}
	size, _ := openCheckpoint(key, text)
	fmt.Println(size)
}
