use paraph_core::{Action, Json, limits};
use paraph_effects::Masker;

use crate::fixture::{ALLOW_ALL, Fixture};

const MASKER: fn() -> Masker = || Masker::new([7; 32]);

fn masked(fixture: &Fixture, command: &str) -> Action {
    let args = Json::object([("command", command.into())]);
    MASKER().action(fixture.context.action("Bash", args, fixture.context.shell(command)))
}

fn stored(action: &Action) -> String {
    serde_json::to_string(action).unwrap()
}

#[test]
fn a_secret_in_a_command_is_nowhere_in_the_action() {
    let fixture = Fixture::new(ALLOW_ALL);
    for command in [
        "DB_PASSWORD=hunter2 ./migrate",
        "PGPASSWORD='two hunter2 words' psql",
        "export STRIPE_KEY=\"a&b;hunter2\"; ./run",
        "DB_PASSWORD='; a (hunter2 | b' ./migrate",
        r"DB_PASSWORD=a\ b\$hunter2 ./migrate",
        "DB_PASSWORD=a\"b\"'hunter2' ./migrate",
        "export TOKEN='a\nhunter2'",
        "tool --password 'a; hunter2'",
        "env MY_TOKEN=hunter2 sh -c 'x $MY_TOKEN'",
        "TOKEN=hunter2; curl -H \"X-Thing: $TOKEN\" https://example.org",
        "sudo -u app bash -c \"API_KEY=hunter2 ./run\"",
        "docker run -e 'DB_PASS=a hunter2' img",
        "docker run -e \"DB_PASS=hunter2$x\" img",
        "SSHPASS=hunter2 sshpass -e ls",
        "redis-server --requirepass hunter2",
        "twine upload -u a -p hunter2 a.whl",
        "ngrok config add-authtoken hunter2",
        "tool 'Server=a;Uid=b;Pwd=hunter2'",
        r#"curl -d '{"password_confirmation": "hunter2"}' localhost"#,
        "curl https://hooks.slack.com/services/T0/B0/hunter2AAAAAAAAAAAAAAAAA",
        "curl 'https://discord.com/api/webhooks/1/hunter2AAAAAAAAAAAAAAAAA?wait=true'",
        "curl https://api.telegram.org/bot1:hunter2AAAAAAAAAAAAAAAAA/getMe",
        "python3 -c \"os.getenv('API_KEY', 'hunter2')\"",
        "cat > Dockerfile <<EOF\nENV API_KEY hunter2\nEOF",
        "cat > a.yml <<EOF\n- name: DB_PASSWORD\n  value: hunter2\nEOF",
        "cat > a.yml <<EOF\nauth: hunter2\nEOF",
        "http example.org token:hunter2",
        "./publish ciohunter2AAAAAAAAAAAAAAAAAAAAAAAAA",
        "tool --password hunter2",
        r"printf 'a\nghp_hunter2AAAAAAAAAAAAAAAAAAAAAAAAAAAAA'",
        "curl https://example.org \\\n -u user:hunter2",
        "tool --api-key=hunter2",
        "tool --client-secret 'a hunter2'",
        "mysql -u root -phunter2 app",
        "sudo mysql -u root -phunter2 app",
        "sshpass -p hunter2 ssh example.org",
        "docker login -u user -p hunter2",
        "psql -c \"CREATE USER app PASSWORD 'hunter2'\"",
        "psql -c \"alter role app with password 'hunter2'\"",
        "mysql -e \"CREATE USER app IDENTIFIED BY 'hunter2'\"",
        "gh secret set DEPLOY --body hunter2",
        "gh secret set DEPLOY -b 'a hunter2'",
        "az keyvault secret set --name db --value=hunter2",
        "kubectl create secret generic db --from-literal=url=hunter2",
        "aws secretsmanager create-secret --name db --secret-string hunter2",
        "curl -u user:hunter2 https://example.org",
        "curl -sSu user:hunter2 https://example.org",
        "curl -suuser:hunter2 https://example.org",
        "curl --user=user:hunter2 https://example.org",
        "curl --proxy-user user:hunter2 https://example.org",
        "curl https://example.org/login -u user:hunter2",
        "curl 'https://example.org/?a=1&b=2' -u user:hunter2",
        r#"curl -d "{\"a;\": 1}" -u user:hunter2 https://example.org"#,
        "curl -H 'Authorization: ApiKey hunter2' https://example.org",
        "mysql -e 'select 1;' -phunter2 app",
        "echo $(curl example.org) $(mysql -phunter2)",
        "mongosh -u app -p hunter2",
        "docker exec mongo mysql -phunter2",
        "docker exec mongo redis-cli -a hunter2",
        "redis-cli -h mongo -a hunter2",
        "http -a user:hunter2 example.org",
        "https POST example.org/login -a 'user:a hunter2'",
        "timeout 5 xh https://example.org -auser:hunter2",
        "http --auth=user:hunter2 example.org",
        "http example.org Cookie:id=hunter2",
        "sqlcmd -U sa -P hunter2",
        "unzip -P hunter2 a.zip",
        "7z x -phunter2 a.7z",
        "ldapsearch -x -w hunter2",
        "curl -b id=hunter2 https://example.org",
        "curl -sb 'a=1; id=hunter2' https://example.org",
        "curl https://example.org -b \"a=1;id=hunter2\"",
        "curl -bid=hunter2 https://example.org",
        "curl --cookie 'a=1; id=hunter2; b=2' https://example.org",
        "curl --cookie=id=hunter2 https://example.org",
        "tool -password hunter2",
        "tool -api-key 'a; hunter2'",
        "tool -token=hunter2",
        "vault login -password hunter2",
        "keytool -list -storepass hunter2",
        "echo '<user>a</user><password>hunter2</password>' > a.xml",
        "cat > a.xml <<EOF\n<wsse:Password Type=\"text\">a(b)/hunter2</wsse:Password>\nEOF",
        "echo '<apiKey><![CDATA[hunter2]]></apiKey>'",
        "echo '<add key=\"ApiKey\" value=\"hunter2\"/>'",
        "psql postgres://user:a/hunter2@db.example.org/app",
        "psql 'postgres://user:/hunter2?a#b@db.example.org/app'",
        "psql 'postgres://user:a(b)hunter2@db.example.org/app'",
        "psql 'postgres://user:a;hunter2@db.example.org/app'",
        "DATABASE_URL='mysql://user:a;b(c)&d|hunter2@db/app' ./run",
        "docker run -e 'DB=mysql://user:a;b;hunter2@db/app' img",
        "cat > a.yml <<EOF\nurl: amqp://user:a;b/hunter2@db\nEOF",
        "cat > a.py <<EOF\npassword: str = \"hunter2\"\nEOF",
        "cat > a.py <<EOF\ndef f(api_key: str | None = 'hunter2'): pass\nEOF",
        "cat > a.py <<EOF\ntoken: Union[str, bytes] = b'hunter2'\nEOF",
        "cat > a.py <<EOF\npassword = SecretStr('hunter2')\nEOF",
        "cat > a.rs <<EOF\nconst API_KEY: &'static str = \"hunter2\";\nEOF",
        "cat > a.go <<EOF\nvar password string = \"hunter2\"\nEOF",
        "cat > a.c <<EOF\nchar password[] = \"hunter2\";\nEOF",
        "echo 'password: hunter2, user = \"a\"'",
        "tool --password \\\n  hunter2",
        "tool --password\\\n  hunter2",
        "tool --password \\\n  'a; hunter2'",
        "TOKEN=\\\nhunter2 ./run",
        "TOKEN=a\\\nhunter2 ./run",
        "curl -u \\\n  user:hunter2 https://example.org",
        "docker login -p \\\n  hunter2",
        "curl -H \"Authorization: Bearer \\\n  hunter2\" https://example.org",
        "wget --http-password hunter2 https://example.org/a",
        "API_KEY_PROD=hunter2 CACHE_PASSWORD=hunter2 JWT_SECRETKEY=hunter2 API_KEYS=hunter2 ./run",
        "cat > a.go <<EOF\npassword := \"hunter2\"\nEOF",
        "cat > a.php <<EOF\n'password' => 'hunter2',\nEOF",
        "timeout 5 curl --user 'user:hunter2' https://example.org",
        "curl -H 'Authorization: Bearer hunter2' https://example.org",
        "curl -H \"x-api-key: hunter2\" https://example.org",
        "curl -H 'Cookie: a=1; session=hunter2' https://example.org",
        "curl 'https://example.org/a?b=1&access_token=hunter2&c=2'",
        r#"curl -d '{"user": "user", "password": "hunter2"}' https://example.org"#,
        r#"curl -d "{\"password\":\"hunter2\"}" https://example.org"#,
        "psql postgres://user:hunter2@db.example.org/app",
        "DATABASE_URL=redis://:p@hunter2@db/0 ./run",
        "git clone https://ghp_hunter2AAAAAAAAAAAAAAAAAAAAAAAAAAAAA@example.org/a.git",
        "echo sk-ant-api03-hunter2AAAAAAAAAAAAAAAAAAAAAA | login",
        "curl https://example.org/hook/xoxb-1234-hunter2AAAAAA/send",
        "aws configure set aws_secret_access_key hunter2",
        "npm config set //registry.example.org/:_authToken hunter2",
        "cat > config.yml <<EOF\ndb:\n  password: hunter2\nEOF",
        "python3 -c 'connect(password = \"hunter2\")'",
        "echo '-----BEGIN RSA PRIVATE KEY-----\nMIIEow+hunter2/AAAAAAAA\nhunter2=\n-----END RSA PRIVATE KEY-----'",
    ] {
        let action = masked(&fixture, command);
        assert!(!stored(&action).contains("hunter2"), "{}", stored(&action));
        assert_eq!(action, masked(&fixture, command));
        assert_ne!(action, masked(&fixture, &command.replace("hunter2", "hunter3")));
    }
}

#[test]
fn a_secret_in_arguments_is_masked_at_any_depth() {
    let args = r#"{"a": [{"b": {"apiKey": "hunter2", "pin": {"secret": 4242}}}],
        "env": [{"name": "DB_PASSWORD", "value": "hunter2"}], "argv": ["x", "--token", "hunter2"],
        "note": "use\nghp_hunter2AAAAAAAAAAAAAAAAAAAAAAAAAAAAA.", "inner": "{\"token\": \"hunter2\"}",
        "credentials": {"any": ["hunter2"]}, "max_tokens": 50, "page_token": "p2", "amount": 9.90}"#;
    let text = MASKER().json(&args.parse().unwrap()).to_string();
    assert!(!text.contains("hunter2") && !text.contains(":4242"), "{text}");
    for kept in [r#""max_tokens":50"#, r#""page_token":"p2""#, r#""amount":9.90"#] {
        assert!(text.contains(kept), "{text}");
    }
    assert_ne!(MASKER().text("token=a"), Masker::new([8; 32]).text("token=a"));
}

#[test]
fn ordinary_text_is_left_alone() {
    let fixture = Fixture::new(ALLOW_ALL);
    for command in [
        "git commit -m 'Fix the password reset' && git push",
        "git checkout -b sk-add-the-new-settings-page 4b825dc642cb6eb9a060e54bf8d69288fbee4904",
        "PASSWORD_FILE=/run/pw TOKEN=$CI_TOKEN PWD=/x ./run --no-password db --password-stdin x",
        "cargo test auth::token::tests -- --nocapture",
        "touch sk-learn-notes-from-2027/ASIA-PACIFIC-SALES-2027.csv ask-internationalization-v2",
        "docker run -p 80:80 -u 1:1 img; mkdir -p a; mysql -p app",
        "git commit -m 'Fix login' && mkdir -p a; curl 'localhost/?a&b'; sort -u a",
        "npm run secrets:rotate && php artisan auth:clear-resets",
        "docker build -t org/auth:1.2 . && curl http://auth:8080/api/health",
        "git commit -m 'auth: expire sessions'",
        "echo 'f(token: string) { const secret = await g(\"password\", \"name\") }'",
        "CACHE_KEY_PROD=a API_KEY_FILE=b ./run",
        "ssh://git@example.org/a.git",
        "curl -b cookies.txt http://localhost:4873/@scope/name 'http://[::1]:80/a?to=b@c'",
        "curl \"http://localhost:$PORT/@me\"; echo http://localhost:80;echo@a",
        "wget https://example.org/a -a log; netstat -pat tcp; zip -r a.zip src",
        "echo '<password>${env.PW}</password><token/><name>a</name>'; tool <token >out",
    ] {
        assert!(
            !stored(&masked(&fixture, command)).contains("[masked:"),
            "{}",
            stored(&masked(&fixture, command))
        );
    }
}

#[test]
fn a_mask_never_hides_a_command() {
    let fixture = Fixture::new(ALLOW_ALL);
    for command in [
        "TOKEN=a;reboot",
        "TOKEN=a&&reboot",
        "TOKEN= reboot",
        "TOKEN=$(reboot)",
        "TOKEN=a$(reboot)",
        "TOKEN=\"a`reboot`\"",
        "TOKEN=\"a $(reboot)\"",
        "echo \"TOKEN=\"; reboot; echo \"\"",
        "echo 'TOKEN='x;reboot;''",
        "echo password:\nreboot",
        "x --password\nreboot",
        "x --password;reboot",
        "echo login\ntime -p reboot",
        "nohup --token /sbin/reboot; reboot",
        "echo http://a:b&reboot&@c",
        "echo http://a:b;reboot;@c",
        "echo http://a:b$(reboot)@c",
        "TOKEN=\\\n reboot",
        "x # --password \\\nreboot",
        "nohup -token reboot",
        "curl -b a=1;reboot",
        "curl -b a=1; b=2 reboot",
        "<password>a reboot</password>b",
        "x <password>a;reboot</password>b",
        "x password: a | reboot = 'b'",
        "sh -c 'TOKEN=a reboot'",
        "eval TOKEN='a reboot'",
        "echo -----BEGIN PRIVATE KEY-----\nreboot\necho -----END PRIVATE KEY-----",
    ] {
        let action = masked(&fixture, command);
        assert!(action.args.to_string().contains("reboot"), "{}", action.args);
        assert!(
            fixture.shown(&action.effects).iter().any(|it| it.starts_with("exec:reboot")),
            "{command}"
        );
    }
    for command in ["ssh example.org 'TOKEN=a reboot'", "ssh example.org TOKEN='a reboot'"] {
        assert_eq!(stored(&masked(&fixture, command)).matches("reboot").count(), 2);
    }
    // Nothing follows these scripts, so their text is all that an approver has.
    for script in [
        "x http://a:b;reboot;@c",
        "X=http://a:b&reboot&@c",
        "x $(x http://a:b;reboot)@c",
        "x <password>a;reboot</password>b",
        "<password>a reboot</password>b",
        "x # --password \\\nreboot",
    ] {
        for runner in ["ssh example.org", "nice ssh example.org", "docker exec app sh -c"] {
            let action = stored(&masked(&fixture, &format!("{runner} '{script}'")));
            let copies = if runner.starts_with("nice") { 3 } else { 2 };
            assert_eq!(action.matches("reboot").count(), copies, "{action}");
        }
        assert!(
            MASKER().json(&Json::object([("run", script.into())])).to_string().contains("reboot")
        );
    }
    for command in ["TOKEN='reboot now'; $TOKEN", "TOKEN='reboot now'; eval \"$TOKEN\""] {
        assert!(
            fixture.shown(&masked(&fixture, command).effects).contains(&"exec:reboot now".into())
        );
    }
}

#[test]
fn a_value_too_long_for_a_path_is_masked_whole_and_so_read_once() {
    let fixture = Fixture::new(ALLOW_ALL);
    for (program, piece) in [("curl", "-b,"), ("ls", "token=a/")] {
        let command = format!("{program} {}ls", piece.repeat(2000));
        assert!(masked(&fixture, &command).args.to_string().len() < 100);
    }
}

#[test]
fn a_copy_of_a_mask_does_not_pass_for_the_secret() {
    let approved = MASKER().text("TOKEN=hunter2 ./run");
    assert_ne!(MASKER().text(&approved), approved);
}

#[test]
fn a_huge_command_fits_a_request_and_still_binds_all_its_text() {
    let fixture = Fixture::new(ALLOW_ALL);
    let command = |end| format!("echo '{}{end}' > notes; reboot", "文字 ".repeat(300_000));
    let action = masked(&fixture, &command("a"));
    assert!(stored(&action).len() < limits::BODY_BYTES / 8);
    assert!(fixture.shown(&action.effects).contains(&"exec:reboot".into()));
    assert_ne!(action, masked(&fixture, &command("b")));
}

#[test]
fn a_secret_of_small_letters_does_not_pass_for_the_name_of_a_task() {
    let action = masked(&Fixture::new(ALLOW_ALL), "http example.org token:correcthorsebattery");
    assert!(!stored(&action).contains("horse"));
}
