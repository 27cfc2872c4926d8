"""Everyday shell and git commands, in an order that makes sense, and a project for them."""

import subprocess

WHO = ("Tester", "tester@example.org", "2027-01-01T00:00:00Z")
GIT_ENVIRONMENT = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in zip(("NAME", "EMAIL", "DATE"), WHO, strict=True)
}
FILES = {
    "README.md": "# Shop\n\nTODO: describe it.\n",
    "Makefile": "all: build/app\nbuild/app: src/main.c\n\tmkdir -p build && cc -o $@ $<\n",
    ".gitignore": "build/\n*.log\n.env\n__pycache__\n",
    ".npmrc": "save-exact=true\n",
    "src/main.c": '#include <stdio.h>\nint main(void) { puts("shop"); return 0; }\n',
    "src/app.py": "def total(prices):\n    return sum(prices)  # TODO: tax\n",
    "src/lib/text.py": "NAME = 'shop'\n",
    "docs/guide.md": "One\nTwo\nThree\n",
    "docs/old/notes.txt": "old\n",
    "data/prices.csv": "item,cents\ntea,300\ncoffee,450\ntea,310\n",
    "data/config.json": '{"name": "shop", "ports": [1, 2]}\n',
    "data/with space.txt": "é\n",
}
TREE = (
    "find . -name .git -prune -o -printf '%p %y %m %l\\n' | sort; "
    "find . -name .git -prune -o -type f -print0 | sort -z | xargs -0 sha256sum"
)
COMMANDS = r"""
pwd
ls
ls -a
ls -R src docs
ls -l src | tail -n +2 | cut -c1-10
ls missing
whoami
id -u
hostname
uname -sm
umask
nproc
echo ~ $HOME
date -u -d @0
head -1 /etc/os-release
which git make
command -v sed
cat README.md
cat -n docs/guide.md
cat 'data/with space.txt'
cat .npmrc
cat missing.txt
head -n 2 data/prices.csv
tail -n 1 data/prices.csv
tac docs/guide.md
wc -l src/*.py docs/*.md
grep -rn TODO --exclude-dir=.git . | sort
grep -c tea data/prices.csv
grep -r nothing-like-this src
grep -rl shop src | sort
find . -name '*.py' | sort
find . -type d -not -path './.git/*' | sort
find src -newer missing
find . -name '*.md' -exec wc -c {} + | sort
sort -t, -k2 -n data/prices.csv
cut -d, -f1 data/prices.csv | sort | uniq -c
awk -F, 'NR > 1 { s += $2 } END { print s }' data/prices.csv
sed -n 2p docs/guide.md
tr a-z A-Z < docs/guide.md
paste -sd+ docs/guide.md
od -c 'data/with space.txt'
base64 README.md
sha256sum README.md
stat -c '%s %a %F' README.md src/app.py
readlink -f src/../docs
realpath src
basename "$PWD"
du -b README.md
seq 100000 | tail -1
yes | head -3
printf '%s\n' b a | sort | xargs echo
diff README.md docs/guide.md
cmp README.md README.md
test -d src && echo yes
false
exit 3
sh -c 'kill -TERM $$'; echo $?
no-such-program
timeout 0.05 sleep 5
sleep 0.01 & wait
cat
read line; echo $?
bash -c 'diff <(sort docs/guide.md) docs/guide.md'
bash -c 'shopt -s globstar; echo **/*.py'
echo out > /dev/stdout; echo gone > /dev/null
head -c 8 /dev/urandom | wc -c
perl -ne 'print if /T/' docs/guide.md
python3 -c 'print(6 * 7)'
python3 -m json.tool data/config.json
cd src && python3 -B -c 'import app; print(app.total([1, 2]))'
git status
git status --short --branch
git log --oneline
git log -1 --stat
git show HEAD:README.md
git ls-files
git rev-parse --show-toplevel HEAD
git branch -a
git diff
git blame README.md
git grep -n TODO
git config --get core.bare
git check-ignore build/app
git cat-file -p 'HEAD^{tree}'
git shortlog -sn HEAD
echo 'More.' >> README.md
sed -i 's/tax/VAT/' src/app.py
perl -pi -e 's/Two/2/' docs/guide.md
git diff
git diff --stat
git diff --name-status
git status --porcelain
git add README.md
git diff --cached
git commit -m 'Say more'
git stash
git stash list
git status -s
git stash pop
git checkout -- docs/guide.md
git commit -am 'Name the tax'
git log --format='%h %an %s'
git switch -c feature
printf 'def test():\n    assert True\n' > src/test_app.py
git add -A
git commit -qm 'Add a test'
git switch main
ls src
git merge feature
git branch -d feature
git tag -a v1 -m 'First'
git describe
git mv src/lib/text.py src/lib/words.py
git mv docs/old docs/archive
git status -s
git commit -m 'Move things'
git rm -q data/config.json
git restore --staged data/config.json
git restore data/config.json
git revert --no-edit HEAD
git reset --hard HEAD~1
git commit --amend -m 'Move two things'
git switch -qc side HEAD~2 && echo side > docs/side.md && git add . && git commit -qm Side
git rebase -q main
git switch -q main && git cherry-pick side
git format-patch -1 --stdout | head -4
git reflog | wc -l
git archive HEAD docs | tar t
echo junk > junk.tmp; git clean -n
git clean -fd
git gc -q && git fsck --no-progress
git count-objects -v | head -1
git worktree list
git remote -v
git config --local shop.colour green; git config shop.colour
git clone -q . "$TMP/clone" && git -C "$TMP/clone" log --oneline | wc -l
echo edit >> docs/guide.md; git diff > "$TMP/change.diff"; git checkout -q docs
git apply "$TMP/change.diff"
patch -R -p1 < "$TMP/change.diff"
touch empty.txt
mkdir -p a/b/c
cp README.md a/b/
cp -r src a/src-copy
cp -p src/app.py a/kept.py
mv a/b a/moved
mv data records
python3 -c 'import os; os.rename("src/lib", "src/library")'
ln -s README.md link.md
ln -sf docs/guide.md link.md
cat link.md
ln a/kept.py a/twin.py && stat -c %h a/kept.py
rm a/twin.py
chmod +x src/app.py
chmod 600 records/prices.csv
install -D -m 755 src/app.py bin/app
truncate -s 5 docs/guide.md
tee a/one.txt a/two.txt < README.md
split -l 2 records/prices.csv a/part-
sort -o records/prices.csv records/prices.csv
dd if=/dev/zero of=a/zeros bs=1k count=4 status=none
printf '#!/bin/sh\necho run "$@"\n' > run.sh; chmod +x run.sh
./run.sh one 'two words'
./README.md
echo x > 'a/quo"te and $sign'
mkfifo "$TMP/pipe"; echo through > "$TMP/pipe" & cat "$TMP/pipe"; wait
f=$(mktemp) && echo x > "$f" && cat "$f" && rm "$f"
tar cf "$TMP/docs.tar" docs
tar tf "$TMP/docs.tar" | sort
mkdir out && tar xf "$TMP/docs.tar" -C out
gzip -nk README.md
zcat README.md.gz
gunzip -f README.md.gz
python3 -m zipfile -c "$TMP/s.zip" docs/guide.md && python3 -m zipfile -e "$TMP/s.zip" out/zip
python3 -c 'import sqlite3; c = sqlite3.connect("x.log"); c.execute("CREATE TABLE t (x)")'; rm x.log
flock run.sh echo locked
make
make
./build/app
cc -fsyntax-only src/main.c
rm -rf build
rmdir a
rm a
rm empty.txt
rm -f missing
mkdir src
mv missing other
rm -r a/src-copy
find a -name 'part-*' -delete
find a -type d -empty -delete
rm -r out/docs && mkdir out/docs && ls -A out/docs
rm -r docs && git checkout -q -- docs && ls -R docs
ls -1 a | wc -l
for f in a/*.txt; do mv "$f" "${f%.txt}.md"; done
grep -rl shop src | xargs sed -i 's/shop/store/'
diff -r docs out/docs
git status --short
git add -A && git commit -qm 'Tidy' && git show --stat --format=%s
git diff v1 --shortstat
git log --graph --oneline --all
git status
""".strip().splitlines()


def git(folder, *words):
    command = ["git", "-c", "protocol.file.allow=always", "-C", folder, *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def repository(folder, files=FILES):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-Af")
    git(folder, "commit", "-qm", "First")
    return folder
