module gla

go 1.19
