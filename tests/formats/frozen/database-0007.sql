BEGIN TRANSACTION;
CREATE TABLE artifacts (
	digest TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	sha256 TEXT NOT NULL, 
	size BIGINT NOT NULL, 
	target TEXT NOT NULL, 
	kernels JSON NOT NULL, 
	CONSTRAINT pk_artifacts PRIMARY KEY (digest)
);
INSERT INTO "artifacts" VALUES('9a61d6f8839f81e7b03f2bb79dbd63b7','56db293c4df015d56566a9f777c068a82c43edae1cbd340a9644ad04e85899f6','2b37c5dceaf0e44dc05467a3088fbdf48af3736209b1a4fdf63875fe16188efd',280480,'{"kind":"llvm","mcpu":"x86-64-v3","mtriple":"x86_64-linux-gnu"}','[{"name": "matmul_0", "origin": "ruled", "operators": ["MatMul", "Relu"], "shapes": "4x16x256, 256x256 -> 4x16x256", "calls": 1, "flops": 8404992, "key": "563cf9f707b42c23b16b91b4"}]');
CREATE TABLE jobs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	uuid CHAR(32) NOT NULL, 
	status TEXT NOT NULL, 
	username TEXT NOT NULL, 
	host TEXT NOT NULL, 
	controller JSON NOT NULL, 
	sitting INTEGER NOT NULL, 
	seen_at DATETIME NOT NULL, 
	command TEXT NOT NULL, 
	request JSON NOT NULL, 
	created_at DATETIME NOT NULL, 
	ended_at DATETIME, 
	CONSTRAINT uq_jobs_uuid UNIQUE (uuid)
);
INSERT INTO "jobs" VALUES(1,'953580ca8f584506a5c04484d0330458','done','ci','bench','{}',1,'2026-12-30 10:50:58.971089','orch submit dense.onnx --batch 4 --rate 200 --max-time 1 --db f.db','{"models": ["/models/dense.onnx"], "devices": [], "name": null, "batches": [4], "shapes": {}, "sweeps": {}, "inputs": null, "pretrained": false, "labels": null, "prompt_tokens": [], "new_tokens": null, "rates": [200.0], "streams": [], "max_latency": null, "against": null, "threshold": null, "precisions": ["fp32"], "calibration": null, "dataset": null, "runtimes": ["tvm"], "schedules": ["auto"], "threads": [], "tuning_log": null, "tags": {}, "max_time": 1.0, "run_timeout": null, "queue_timeout": 3600.0, "priority": 0, "sustain": null, "cold_cache": false, "require_idle": false, "tolerance": null, "no_check": false, "own_precision": true, "entries": [], "against_runs": [], "config": null}','2026-12-30 10:50:58.971223','2026-12-30 10:51:01.876609');
CREATE TABLE orch_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT orch_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "orch_version" VALUES('0007');
CREATE TABLE profiles (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	uuid CHAR(32) NOT NULL, 
	run_id INTEGER, 
	workload TEXT NOT NULL, 
	device TEXT NOT NULL, 
	schedule TEXT NOT NULL, 
	artifact TEXT NOT NULL, 
	build_seconds DOUBLE NOT NULL, 
	cached BOOLEAN NOT NULL, 
	worker TEXT NOT NULL, 
	lease TEXT NOT NULL, 
	method TEXT NOT NULL, 
	calls JSON NOT NULL, 
	rounds JSON NOT NULL, 
	peak JSON NOT NULL, 
	warnings JSON NOT NULL, 
	username TEXT NOT NULL, 
	command TEXT NOT NULL, 
	created_at DATETIME NOT NULL, 
	CONSTRAINT uq_profiles_uuid UNIQUE (uuid), 
	CONSTRAINT fk_profiles_run_id FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE, 
	CONSTRAINT fk_profiles_workload FOREIGN KEY(workload) REFERENCES workloads (digest), 
	CONSTRAINT fk_profiles_artifact FOREIGN KEY(artifact) REFERENCES artifacts (digest), 
	CONSTRAINT fk_profiles_worker FOREIGN KEY(worker) REFERENCES workers (digest)
);
CREATE TABLE rounds (
	run_id INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	samples_ms BLOB NOT NULL, 
	calls_per_sample INTEGER NOT NULL, 
	load_ms DOUBLE, 
	first_run_ms DOUBLE, 
	copy_in_ms DOUBLE, 
	copy_out_ms DOUBLE, 
	end_to_end_ms DOUBLE, 
	started_s DOUBLE NOT NULL, 
	telemetry JSON NOT NULL, 
	CONSTRAINT pk_rounds PRIMARY KEY (run_id, number), 
	CONSTRAINT fk_rounds_run_id FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
INSERT INTO "rounds" VALUES(1,1,X'1EE1B4E0455FCD3FD105F52D73BACE3FFE45D09849D4D03FB2BCAB1E300FCB3FD107CBD8D0CDCC3F5A0D897B2C7DD03F371955867137C83F0C79043752B6DC3FD21C59F96530CE3F44C18C2958E3CC3FE8A4F78DAF3DCD3FBB97FBE42840CE3F93E00D6954E0D03FE9263108AC1CCE3F4703780B2428D13FE57FF277EFA8CF3F82C98D226B0DD03F842C0B26FE28CE3FB14D2A1A6B7FCF3FC619C39CA04DD03FFCFB8C0B0742D33F3E7AC37DE4D6CC3FB8567BD80B05CA3F280CCA349A5CCC3F8124ECDB4944CE3F946934B91803CF3F3D484F9143C4CD3F363FFED2A23ECB3F7E1CCD91955FCC3F62DA37F7578FD03F97A8DE1AD82ACF3FD578E9263108D23FC619C39CA04DCC3FA3B1F677B647CB3FD061BEBC00FBD13FA4C2D8429083CE3FE690D442C9E4CA3FD5E940D653ABCD3F85B185200725CE3FA65EB7088CF5CB3F6798DA520779CD3F72FC5069C4CCCC3FFBAC32535A7FCD3FE6CFB7054B75CF3F',1,3.38299299983191303908e+00,1.73985999936121515929e-01,NULL,NULL,1.20496000818093307316e-01,0.0,'{"load_driver": "loadgen", "rate_per_s": 200.0, "load_seconds": 0.2090107, "service_ms": 0.16814734142205517, "send_lag_ms": 0.0649245, "load_valid": false, "inference_seconds": 0.23591368199959106, "peak_memory_bytes": 84701184, "other_cpu_share": 0.0}');
INSERT INTO "rounds" VALUES(1,2,X'CC28965B5A0DCB3FA0E1CD1ABCAFD03F0186E5CFB705CF3F1AA6B6D4415ECD3FE6B0FB8EE1B1D03F7ADFF8DA334BCE3FBB29E5B512BAD03FCADE52CE177BCD3FB35DA10F96B1D03F87C09140834DCF3FF1D4230D6E6BCF3F107A36AB3E57CF3FC685032159C0D33F473D44A33B88CF3FFB57569A9482CE3FA565A4DE5339D03F63EC8497E0D4D03F0F43AB933314D13FC9737D1F0E12CE3F7FA1478C9E5BCC3F5C8DEC4ACB48CF3F51853FC39B35CC3F486E4DBA2D91CF3F06103E9468C9CF3FA7CAF78C4468D03FF705F4C29D0BCF3F8DB7955E9B8DDB3FC68B852172FAD63F113AE8120EBDD53FAC70CB4752D2CD3F96236420CF2EDC3FC119FCFD62B6D83F6552431B800DD03F662E7079AC19D93F7D259012BBB6D73F60394206F2ECDB3FF419506F46CDD93FB5A7E49CD843D03FCDAD10566309CF3F505260014C19CC3F0FF0A485CB2ACC3F0805A568E55ED03F145B41D3122BDA3F',1,5.61858699984441045671e+00,1.44932000694097951054e-01,NULL,NULL,1.03708999631635379046e-01,2.82749537000199779868e-01,'{"load_driver": "loadgen", "rate_per_s": 200.0, "load_seconds": 0.204580917, "service_ms": 0.20314265105319695, "send_lag_ms": 0.061939, "load_valid": false, "inference_seconds": 0.23635667099915736, "peak_memory_bytes": 84520960, "other_cpu_share": 0.03}');
INSERT INTO "rounds" VALUES(1,3,X'B6662B2FF99FD43FF8F9EFC16B97D13F051901158E20CD3F1897AAB4C535CA3F14200A664CC1CE3F1C78B5DC9909CE3FA4C4AEEDED96CE3F768BC058DFC0CC3F1CB4571F0F7DCB3F0531D0B52FA0CD3F74D3669C86A8D13F3FC7478B3386CF3F5DA626C11BD2D13F3BC43F6CE9D1D73F2C9E7AA4C16DD13F043A933655F7CE3F8D08C6C1A563D13F9450FA42C879D03F5ED72FD80DDBD03F58A835CD3B4ED13F543BC3D4963AD23F520DFB3DB14ED13F15ADDC0BCC0ACD3F0C2252D32EA6D03F3E213B6F63B3D63F4DA3C9C51858D23F53CDACA580B4CF3F4012F6ED2422D03F0F0F61FC34EED03FF38FBE49D3A0D03FE7340BB43BA4CE3FF92D3A596ABDCD3F2828452BF702D03F34BA83D89942D13F1E6D1CB1169FCE3F01A1F5F065A2CC3F05A4FD0FB056D03F',1,5.99522300035459920763e+00,1.66671999977552331984e-01,NULL,NULL,1.0411500079499091953e-01,5.56745026999124092981e-01,'{"load_driver": "loadgen", "rate_per_s": 200.0, "load_seconds": 0.20907547099999998, "service_ms": 0.18679266642923012, "send_lag_ms": 0.062983, "load_valid": false, "inference_seconds": 0.23546355000144104, "peak_memory_bytes": 84611072, "other_cpu_share": 0.0}');
INSERT INTO "rounds" VALUES(1,4,X'E8DB82A5BA80D13F0B2AAA7EA5F3DC3F030B60CAC001D03FEF3B86C77E16D03F580394861A85D13F446FF1F09E03CF3FDE59BBED4273D03F4A41B7973446CD3F37001B1021AECE3F787FBC57AD4CD33F00C45DBD8A8CCC3F003CA2427573CD3F1041D5E8D500CF3F19E59997C3EECF3FF8AA9509BFD4CB3FAF27BA2EFCE0CE3F9697FC4FFEEECD3FC6A86BED7DAACE3FD3FA5B02F04FCD3F1405FA449E24CB3F7F33315D88D5CB3F4A60730E9E09CD3F5340DAFF006BCD3F35CF11F92EA5CC3FB188618731E9CB3FA59E05A1BC8FCD3F58E1968FA4A4CD3FE1B88C9B1A68D03F64B2B8FFC874D33F6403E962D34AD03F13471E882CD2CE3F4A44F8174163CE3F2A1F82AAD1ABCD3F15014EEFE2FDD83FD80B056C0723CC3FEECF4543C6A3CC3F82C7B7770DFACE3F3CA06CCA15DECB3F2F17F19D98F5CA3F3961C26856B6CD3F',1,3.10630400053923949599e+00,1.81801000508130528032e-01,NULL,NULL,1.21476999993319623172e-01,8.32503136000013910233e-01,'{"load_driver": "loadgen", "rate_per_s": 200.0, "load_seconds": 0.20420156699999997, "service_ms": 0.17259689998354588, "send_lag_ms": 0.063523, "load_valid": false, "inference_seconds": 0.23547585300002538, "peak_memory_bytes": 84611072, "other_cpu_share": 0.019}');
INSERT INTO "rounds" VALUES(1,5,X'4A0B9755D80CD13FCD04C3B98619D33F268FA7E507AED23F2975C93846B2CD3F3D433866D993DC3F2502D53F8864D63F69C36169E047CD3F268BFB8F4C87D73FCF81E50819C8CF3FEEB089CC5CE0CE3F2FBFD364C6DBCC3F0394861A8524CF3F68E6C9350532CD3F1DE38A8BA372D73F2FC4EA8F300CD83FDFA3FE7A8505CF3F9758198D7C5ED13FD63A71395E81CC3F3BC780ECF5EED33F4BE7C3B30419CF3F42B3EBDE8AC4CC3FA4E36A64575AD43F6536C8242367DB3FB1DD3D40F7E5CC3F5E2D776682E1CC3F7898F6CDFDD5D63F821C9430D3F6CD3FBD8BF7E3F6CBCB3F22DE3AFF76D9DE3FCE001764CBF2CD3F0EF3E505D847D93FDECB7D721420DB3F49F25CDF8783CE3FAF5B04C6FA06CC3F79AC1919E42ECE3FA9A44E401361CD3F1FF818AC38D5D83F55BE67244223D63FD26F5F07CE19D53F6C7BBB253960D23F8A9125732CEFCE3FC18D942D9276D13FC7BB2363B5F9D03F758F6CAE9AE7D43F54FCDF1115AAD33F',1,6.06701700053236,1.84174999958486296236e-01,NULL,NULL,1.04364999970130156725e-01,1.1047846379988186527e+00,'{"load_driver": "loadgen", "rate_per_s": 200.0, "load_seconds": 0.206012117, "service_ms": 0.21550795455285962, "send_lag_ms": 0.06166, "load_valid": false, "inference_seconds": 0.23643530900153564, "peak_memory_bytes": 84652032, "other_cpu_share": 0.006}');
CREATE TABLE runs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	uuid CHAR(32) NOT NULL, 
	job_id INTEGER NOT NULL, 
	workload TEXT NOT NULL, 
	model TEXT NOT NULL, 
	device TEXT NOT NULL, 
	runtime TEXT NOT NULL, 
	schedule TEXT, 
	cell_key TEXT NOT NULL, 
	repeat_key TEXT, 
	status TEXT NOT NULL, 
	error TEXT, 
	error_code TEXT, 
	created_at DATETIME NOT NULL, 
	started_at DATETIME, 
	ended_at DATETIME, 
	median_ms DOUBLE, 
	ci_low_ms DOUBLE, 
	ci_high_ms DOUBLE, 
	mean_ms DOUBLE, 
	std_ms DOUBLE, 
	min_ms DOUBLE, 
	max_ms DOUBLE, 
	p90_ms DOUBLE, 
	p95_ms DOUBLE, 
	p99_ms DOUBLE, 
	load_ms DOUBLE, 
	first_run_ms DOUBLE, 
	copy_in_ms DOUBLE, 
	copy_out_ms DOUBLE, 
	end_to_end_ms DOUBLE, 
	round_medians_ms BLOB, 
	samples INTEGER, 
	outliers INTEGER, 
	stopped TEXT, 
	telemetry JSON, 
	check_status TEXT NOT NULL, 
	check_max_abs_error DOUBLE, 
	check_tolerance DOUBLE, 
	check_reference TEXT, 
	check_reason TEXT, 
	artifact TEXT, 
	build_seconds DOUBLE, 
	cached BOOLEAN, 
	uploaded_bytes BIGINT NOT NULL, 
	worker TEXT, 
	warnings JSON NOT NULL, 
	queue_seconds DOUBLE NOT NULL, 
	attempts INTEGER NOT NULL, top5 JSON, pairing JSON, 
	CONSTRAINT uq_runs_uuid UNIQUE (uuid), 
	CONSTRAINT fk_runs_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE, 
	CONSTRAINT fk_runs_workload FOREIGN KEY(workload) REFERENCES workloads (digest), 
	CONSTRAINT fk_runs_artifact FOREIGN KEY(artifact) REFERENCES artifacts (digest), 
	CONSTRAINT fk_runs_worker FOREIGN KEY(worker) REFERENCES workers (digest)
);
INSERT INTO "runs" VALUES(1,'c0c71d2124324d7c8d69d703fb523e07',1,'27397d81c30714f0906e10a5d542c819','dense','local','tvm','auto','a600f0661f2f4ecbb1812f0ec5ce6e7c','ba19d1acb915551d3d4418d0be6b7ca7','ok',NULL,NULL,'2026-12-30 10:50:58.971223','2026-12-30 10:51:00.461473','2026-12-30 10:51:01.868615',0.250824,0.229299824279687,2.7368869333695095003e-01,2.64978550239234444951e-01,5.76557236798458938586e-02,0.189192,0.482023,3.6050320000000013465e-01,3.99896399999999929697e-01,4.48459679999999971666e-01,5.61858699984441045671e+00,1.73985999936121515929e-01,NULL,NULL,1.04364999970130156725e-01,X'046F48A30227CE3F6552431B800DD03F05A4FD0FB056D03FF06DFAB31F29CE3F4A0B9755D80CD13F',209,11,'budget','{"load_driver": "loadgen", "rate_per_s": 200.0, "load_seconds": 0.206012117, "service_ms": 0.18679266642923012, "send_lag_ms": 0.062983, "peak_memory_bytes": 84701184, "other_cpu_share": 0.006, "load": {"rate_per_s": 200.0, "streams": 1, "requests": 209, "served_per_s": 202.3466847923857, "utilization": 0.009461875134408878, "p50_ms": 0.243302, "p50_ci_low_ms": 0.232343, "p50_ci_high_ms": 0.262993, "p99_ms": null, "p99_ci_low_ms": null, "p99_ci_high_ms": null}}','passed',0.0,1.12709468506540927412e-02,'onnxruntime 1.32.0',NULL,'9a61d6f8839f81e7b03f2bb79dbd63b7',1.06976697001300635747e-01,0,346260,'3b63398b5f2130bd77414efc9cb30d5b','[{"code": "few_samples", "message": "a p99 needs 459 requests, and there were 209; raise --max-time to 3"}, {"code": "late_sender", "message": "requests were sent 0.063 ms late at the median, which counts in their latency; take that as an upper bound, as the model is too quick for the sender or leaves it no core"}]',3.38636710002901963889e-02,1,NULL,NULL);
CREATE TABLE tags (
	run_id INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	value TEXT NOT NULL, 
	created_at DATETIME NOT NULL, 
	CONSTRAINT pk_tags PRIMARY KEY (run_id, "key"), 
	CONSTRAINT fk_tags_run_id FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE tuning_records (
	hardware TEXT NOT NULL, 
	kernel TEXT NOT NULL, 
	hardware_facts JSON NOT NULL, 
	model TEXT NOT NULL, 
	operators JSON NOT NULL, 
	shapes TEXT NOT NULL, 
	rule TEXT, 
	params TEXT, 
	default_ms DOUBLE, 
	tuned_ms DOUBLE, 
	trials INTEGER NOT NULL, 
	username TEXT NOT NULL, 
	created_at DATETIME NOT NULL, 
	CONSTRAINT pk_tuning_records PRIMARY KEY (hardware, kernel)
);
CREATE TABLE tuning_trials (
	hardware TEXT NOT NULL, 
	kernel TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	rule TEXT NOT NULL, 
	params TEXT NOT NULL, 
	status TEXT NOT NULL, 
	ratio DOUBLE, 
	ms DOUBLE, 
	created_at DATETIME NOT NULL, 
	CONSTRAINT pk_tuning_trials PRIMARY KEY (hardware, kernel, digest)
);
CREATE TABLE workers (
	digest TEXT NOT NULL, 
	id TEXT NOT NULL, 
	host TEXT, 
	threads INTEGER, 
	hardware JSON NOT NULL, 
	software JSON NOT NULL, 
	CONSTRAINT pk_workers PRIMARY KEY (digest)
);
INSERT INTO "workers" VALUES('3b63398b5f2130bd77414efc9cb30d5b','bench/cpu:0-1','bench',2,'{"arch": "x86_64", "os": "Linux", "cpu": "AMD EPYC", "cpu_vendor": "AuthenticAMD", "cpu_flags": ["3dnowprefetch", "abm", "adx", "aes", "apic", "arat", "avx", "avx2", "bmi1", "bmi2", "clflush", "clflushopt", "clwb", "clzero", "cmov", "cmp_legacy", "constant_tsc", "cpuid", "cr8_legacy", "cx16", "cx8", "de", "extd_apicid", "f16c", "fma", "fpu", "fsgsbase", "fxsr", "fxsr_opt", "ht", "hypervisor", "ibpb", "ibrs", "lahf_lm", "lm", "mca", "mce", "misalignsse", "mmx", "mmxext", "movbe", "msr", "mtrr", "nonstop_tsc", "nopl", "nx", "osvw", "pae", "pat", "pclmulqdq", "pdpe1gb", "pge", "pni", "popcnt", "pse", "pse36", "rdpid", "rdrand", "rdseed", "rdtscp", "rep_good", "sep", "sha_ni", "smap", "smep", "ssbd", "sse", "sse2", "sse4_1", "sse4_2", "sse4a", "ssse3", "stibp", "syscall", "topoext", "tsc", "tsc_adjust", "tsc_deadline_timer", "tsc_known_freq", "umip", "vmmcall", "wbnoinvd", "x2apic", "xgetbv1", "xsave", "xsavec", "xsaveerptr", "xsaveopt", "xtopology"], "memory_bytes": 25273536512, "cores": [0, 1]}','{"os": "Linux-x86_64-with-glibc2.36", "libc": "glibc 2.36", "python": "3.11.2", "cc": "cc", "tvm": "0.27.0.post1", "onnxruntime": "1.32.0", "torch": "2.13.0+cpu", "openvino": "2026.5.1", "litert": "2.4.1"}');
CREATE TABLE workloads (
	digest TEXT NOT NULL, 
	model TEXT NOT NULL, 
	source TEXT NOT NULL, 
	graph_hash TEXT NOT NULL, 
	weights_hash TEXT NOT NULL, 
	parameters BIGINT NOT NULL, 
	batch INTEGER NOT NULL, 
	precision TEXT NOT NULL, 
	inputs JSON NOT NULL, 
	inputs_hash TEXT NOT NULL, 
	CONSTRAINT pk_workloads PRIMARY KEY (digest)
);
INSERT INTO "workloads" VALUES('27397d81c30714f0906e10a5d542c819','dense','/models/dense.onnx','a6f1b22f64ec4b8307b5e622c7047e2efec16424a1869bfb70fabbe97e6f2615','71ff580bb1e06e32b56b686403c29d5acfe0ba239c9d2b914733309c4a5f66cd',65536,4,'fp32','[{"name": "x", "shape": [4, 16, 256], "dtype": "float32"}, {"traffic": {"streams": 1, "rate_per_s": 200.0, "max_latency_ms": null}}]','9301418277a2d7cccc89be90a0c00fe75c9428a60bca4a5e67bf91764fecc6de');
CREATE INDEX ix_jobs_status ON jobs (status, host);
CREATE INDEX ix_workloads_source ON workloads (source, model);
CREATE INDEX ix_runs_cell ON runs (model, status, cell_key, created_at, id);
CREATE INDEX ix_runs_device ON runs (device, created_at, id);
CREATE INDEX ix_runs_job ON runs (job_id, created_at, id);
CREATE INDEX ix_runs_model ON runs (model, created_at, id);
CREATE INDEX ix_runs_model_device ON runs (model, device, created_at, id);
CREATE INDEX ix_runs_repeat ON runs (repeat_key, created_at, id);
CREATE INDEX ix_runs_runtime ON runs (runtime, created_at, id);
CREATE INDEX ix_runs_status ON runs (status, created_at, id);
CREATE INDEX ix_runs_time ON runs (created_at, id);
CREATE INDEX ix_tags_pair ON tags ("key", value, created_at, run_id);
CREATE INDEX ix_jobs_time ON jobs (created_at, id);
CREATE INDEX ix_runs_workload ON runs (workload);
CREATE INDEX ix_runs_artifact ON runs (artifact);
CREATE INDEX ix_runs_worker ON runs (worker);
CREATE VIEW v_jobs AS SELECT id, status, username, host, command, created_at, ended_at FROM jobs;
CREATE VIEW v_tags AS SELECT run_id AS run, "key", "value" FROM tags;
CREATE VIEW v_rounds AS 
        SELECT run_id AS run, number, started_s, length(samples_ms) / 8 AS sample_count, calls_per_sample,
            load_ms, first_run_ms, copy_in_ms, copy_out_ms, end_to_end_ms,
            CAST(telemetry AS TEXT) AS telemetry
        FROM rounds;
CREATE INDEX ix_profiles_time ON profiles (created_at, id);
CREATE INDEX ix_profiles_run_id ON profiles (run_id);
CREATE INDEX ix_profiles_workload ON profiles (workload);
CREATE INDEX ix_profiles_artifact ON profiles (artifact);
CREATE INDEX ix_profiles_worker ON profiles (worker);
CREATE VIEW v_runs AS 
        SELECT r.id, r.job_id AS job, r.model, r.device, r.runtime, r.schedule, w.batch, w."precision",
            r.status, r.median_ms, r.ci_low_ms, r.ci_high_ms, r.mean_ms, r.std_ms, r.min_ms, r.max_ms,
            r.p90_ms, r.p95_ms, r.p99_ms, r.median_ms / CASE WHEN json_extract(r.telemetry, '$.load.served_per_s') IS NULL THEN w.batch ELSE 1 END AS per_item_ms,
            COALESCE(json_extract(r.telemetry, '$.load.served_per_s'), 1000.0 * w.batch / NULLIF(r.median_ms, 0)) AS throughput_per_s,
            r.load_ms, r.first_run_ms, r.copy_in_ms, r.copy_out_ms, r.end_to_end_ms,
            length(r.round_medians_ms) / 8 AS rounds, r.samples AS sample_count, r.outliers, r.stopped,
            r.check_status, r.check_max_abs_error, r.error_code, r.error,
            w.source, w.parameters, w.graph_hash, w.weights_hash, a."key" AS artifact_key, a.target,
            k.id AS worker, k.host, k.threads, r.queue_seconds, r.attempts, j.username, j.command,
            r.created_at, r.ended_at,
            CAST(w.inputs AS TEXT) AS inputs, CAST(r.warnings AS TEXT) AS warnings,
            CAST(k.hardware AS TEXT) AS hardware, CAST(k.software AS TEXT) AS software,
            CAST(r.telemetry AS TEXT) AS telemetry
        FROM runs r
        JOIN jobs j ON j.id = r.job_id
        JOIN workloads w ON w.digest = r.workload
        LEFT JOIN artifacts a ON a.digest = r.artifact
        LEFT JOIN workers k ON k.digest = r.worker;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',1);
INSERT INTO "sqlite_sequence" VALUES('runs',1);
COMMIT;
