// Prints a caption for each photo, and gives each one a minute: example BUNDLE PHOTO...
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"gla"
)

func caption(captioner *gla.Captioner, path string) (string, error) {
	file, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	result, err := captioner.Caption(ctx, gla.Photo{Data: file})
	return result.Text, err
}

func warn(level gla.LogLevel, message string) {
	if level >= gla.LogWarning {
		log.Print("warning: ", message)
	}
}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage: example BUNDLE PHOTO...")
	}
	captioner, err := gla.Open(os.Args[1], gla.Options{Log: warn})
	if err != nil {
		log.Fatal(err)
	}
	defer captioner.Close()
	for _, path := range os.Args[2:] {
		text, err := caption(captioner, path)
		if err != nil {
			log.Fatalf("%s: %v", path, err)
		}
		fmt.Println(text)
	}
}
