"""Cues in languages other than English.

A few hundred lines cannot teach a model each language's words. So a sentence is reduced to the
concepts that it uses, and what is learned of those in one language serves the others.
"""

import re
from functools import cache, lru_cache

from fanfold.store import normalise, words

# A star stands for any ending, an underscore for a space, and a caret for the start of a clause.
_CONCEPTS = {
    "onward": """a_partir_de_ahora a_partir_de_hoy de_ahora_en_adelante desde_ahora en_adelante
        en_lo_sucesivo en_el_futuro a_partir_de_agora de_agora_em_diante daqui_para_a_frente
        daqui_pra_frente daqui_em_diante désormais dorénavant à_partir_de_maintenant à_l'avenir
        d'ora_in_poi da_ora_in_poi d'ora_in_avanti da_adesso ab_jetzt ab_sofort ab_heute
        von_nun_an von_jetzt_an künftig zukünftig in_zukunft vanaf_nu voortaan od_teraz
        bundan_sonra från_och_med_nu отныне впредь с_этого_момента с_сегодняшнего_дня
        в_дальнейшем в_будущем ^теперь відтепер 从现在 從現在 从今 從今 ^以后 ^以後 今后 今後 往后
        接下来 これから 以降 今度から 次から 앞으로 지금부터 이제부터 अब_से आगे_से आज_से من_الآن""",
    "always": """siempre sempre toujours systématiquement immer stets grundsätzlich generell altijd
        zawsze her_zaman daima alltid por_defecto par_défaut standardmäßig всегда завжди
        по_умолчанию 总是 總是 始终 始終 一律 永远 永遠 一直 统一 务必 必须 必須 默认 所有 都要 都用
        いつも 常に 必ず 항상 언제나 반드시 हमेशा सदा ज़रूर دائما""",
    "whenever": """cada_vez siempre_que cuando_te cuando_me cuando_yo toda_vez sempre_que quando_eu
        quando_você chaque_fois quand_tu quand_je lorsque_tu ogni_volta quando_ti jedes_mal
        wenn_du wenn_ich bei_jede* elke_keer каждый_раз когда_я когда_ты ^когда в_каждом 每次 每当
        每个 的时候 毎回 ときは 時は 際は たびに 때마다 매번 जब_भी हर_बार كلما""",
    "never": """nunca jamás jamais mai nie niemals nooit nigdy asla aldrig никогда ніколи 绝对不 绝不
        永远不 千万 从不 从来 絶対 決して 절대 कभी أبدا""",
    "forbid": """^no_use* ^no_me no_vuelvas ^no_pongas ^no_incluyas ^no_hagas ^no_escribas ^sin nada_de
        deja_de evit* ^não_use ^não_me ^não_faça ^não_coloque ^sem pare_de ^ne ^n'utilise* ^pas_d*
        ^plus_d* ^sans arrête* ^non_usare ^niente ^senza smetti* ^kein* bitte_kein* bitte_nicht
        ^ohne hör_auf vermeid* verzicht* weg sollst_nicht ^geen ^не больше_не без перестань*
        хватит избегай* 不要 别 別再 不用 禁止 避免 不许 ないで ないこと やめて 不要です 避けて なしで
        지_마 하지마 मत बंद_कर* नहीं_चाहिए لا_تستخدم""",
    "reply": """responde respondas respóndeme responda responder contesta* respuestas respostas háblame
        habla fale réponds* répondez* réponses parle* explications explicaciones rispondi* risposte
        antworte antworten sprich erklärungen antwoord odpowiadaj cevap svara отвечай* ответы ответах
        говори* пиши* общайся відповідай 回答 回复 回覆 答えて 返答 返信 話して 대답 답변 답해 जवाब उत्तर
        أجب""",
    "order": """^usa ^use ^utiliza* ^pon ^incluye ^sé ^seja ^mantén ^cita ^ejecuta ^inclua ^coloque
        ^utilise* ^mets ^sois ^soyez ^cite* ^ajoute* que_tu que_uses que_me verwende* benutze* nutze
        halte fass sei nenne formatiere sollst ^gib ^schreib* ^escribe ^escreva ^écris gebruik
        используй* указывай* добавляй* давай* будь* предлагай* ставь* запускай* делай* пользуйся
        请用 請用 使用 保持 尽量 表示 使って にして 付けて ようにして でお願い 사용 रखो रखा_कर* रखें इस्तेमाल""",
    "form": """emoji* emoticon* markdown español inglés português francés français anglais deutsch
        englisch italiano inglese breve* corta* corto* curta* curto* concis* bref court* kurz* knapp*
        lista* liste* viñetas tabla* tabela* tableau* tabelle* aufzählung* fließtext jerga jargon
        fachjargon métri* euro* gramos formato format fuente* fonte* source* quelle* ejemplos exemplos
        exemples beispiele* эмодзи смайл* по-русски по-английски русском английском кратк* коротк*
        проще таблиц* списк* источник* рублях формат* коммент* 中文 英文 英语 简短 简洁 表情 表格 列表
        格式 注释 术语 单位 来源 日本語 英語 敬語 タメ口 絵文字 箇条書き 簡潔 短く 短め 短い 用語 出典 単位
        コメント 한국어 영어 존댓말 반말 짧게 이모지 हिंदी अंग्रेज़ी इमोजी छोट* सरल स्रोत بالعربية""",
    "address": """llámame tutéame trátame de_usted me_chame me_chamar chame-me appelle-moi appelez-moi
        tutoie* vouvoie* vouvoy* chiamami dammi_del nenn_mich nennen_sie_mich duz* siez* noem_me
        называй* зови* обращайся обращайтесь 叫我 称呼我 と呼んで 불러 बुलाना बुलाओ बुलाया""",
    "prefer": """prefiero prefiro préfère preferisco bevorzug* lieber no_soporto odio detesto déteste
        hasse предпочитаю не_люблю ненавижу 更喜欢 不喜欢 讨厌 希望你 ほうが好き 方がいい 苦手 선호
        पसंद_है""",
    "need": """alérgic* alergia allergi* vegetarian* végétarien* vegetarier* vegan* végan* celíac*
        cœliaque intoleran* diabét* diabetiker* vertrage аллерги* вегетариан* веган* диабет* не_ем
        过敏 過敏 吃素 素食 不吃 糖尿病 アレルギー ベジタリアン ビーガン 알레르기 채식 एलर्जी शाकाहारी""",
    "remember": """recuerda ten_en_cuenta tenlo_en_cuenta no_olvides regla lembre* regra retiens
        souviens-toi n'oublie règle ricorda* regola merk_dir merke denk_daran denk_bei beachte regel
        onthoud запомни* помни* учти* учитывай* имей_в_виду правило 记住 記住 注意 规则 覚えて 忘れないで
        ルール 기억해 याद_रख* ध्यान_रख* تذكر""",
    "please": """por_favor porfa s'il_te_plaît s'il_vous_plaît stp per_favore bitte alsjeblieft proszę
        lütfen пожалуйста 请 請 ください お願い 주세요 해줘 कृपया दीजिए""",
    "once": """por_ahora esta_vez de_momento por_hoy solo_hoy por_enquanto desta_vez dessa_vez
        pour_l'instant pour_le_moment cette_fois per_ora questa_volta vorerst erstmal diesmal
        dieses_mal nur_heute ^пока этот_раз только_сегодня только_сейчас 暂时 暫時 这次 這次 这一次 先不要
        先别 今回 とりあえず 今だけ 今日だけ 一旦 이번만 이번에는 일단 इस_बार अभी_के_लिए फ़िलहाल""",
    "task": """un una um uma une eine einen este esto isto ce ceci cet diesen dieses tres três trois
        drei explica* explique* erkläre haz dame donne-moi zeig mach напиши объясни сделай дай покажи
        этот 帮我 给我 一下 一封 这段 这个 教えて 説明して この एक समझाओ""",
    "story": """ayer he ha era fui fue hacía ontem fomos foi hier j'ai était suis_allé ieri gestern war
        hatte noch yo eu ich wir nous él ella ele ela il elle er es ist hace ça я мы он она был* вчера
        здесь 我们 他 她 昨天 去过 去了 我从 我以后 我总 ました でした ます ません 彼 昨日 ありがとう 어제
        했어요 था थे थी गया हम वह मैं""",
    "change": """quería_decir en_realidad ya_no cambiado cambió perdón me_equivoqué quis_dizer na_verdade
        mudou mudei voulais_dire en_fait déplacé* changé finalement pardon volevo_dire meinte
        verschoben geändert nicht_mehr umgezogen korrektur имел*_в_виду перенес* на_самом_деле
        больше_не_живу изменил* ошиб* переехал* точнее 说错 改到 改成 改为 更正 其实 已经不 搬到 間違え 変更
        訂正 やっぱり 引っ越 바뀌 변경 मेरा_मतलब बदल* असल_में""",
}
_UNSPACED = re.compile(f"[{words.UNSPACED}]")
_ANOTHER_SCRIPT = re.compile(rf"[\u0370-\u1dff{words.UNSPACED}]")
_LETTER = r"[\w\u0900-\u0963]"
_OPENS_A_CLAUSE = r"(?:^|(?<=[,;:、] )|(?<=[,;:、请請]))"
_ENOUGH_ALONE = frozenset(["onward", "always", "never", "address", "reply"])


def _pattern(entry: str) -> str:
    body = re.escape(normalise(entry).strip("^*").replace("_", " ")).replace(r"\*", r"\w*")
    is_spaced = not _UNSPACED.search(entry)
    before = _OPENS_A_CLAUSE if entry[0] == "^" else f"(?<!{_LETTER})" * is_spaced
    return before + body + f"(?!{_LETTER})" * (is_spaced and entry[-1] != "*")


@cache
def _patterns() -> dict[str, re.Pattern[str]]:
    return {
        name: re.compile("|".join(map(_pattern, listed.split())))
        for name, listed in _CONCEPTS.items()
    }


@lru_cache(maxsize=64)
def of(sentence: str) -> frozenset[str] | None:
    """The concepts in a sentence, or None if it seems to be English."""
    text = normalise(sentence.replace("’", "'"))
    said = words.words(text)
    english = len(words.STOP_WORDS.intersection(said) - {"a", "me", "no", "in", "so", "t", "s"})
    is_foreign = bool(words.latin_languages(said) or (english < 2 and _ANOTHER_SCRIPT.search(text)))
    if english and not is_foreign:
        return None
    if not is_foreign and _any_sure_sign().isdisjoint(said):
        return None
    found = {name for name, pattern in _patterns().items() if pattern.search(text)}
    return frozenset(found | ({"question"} if re.search(r"[?؟]|[か吗]。?$", text) else set()))


@cache
def _any_sure_sign() -> frozenset[str]:
    """Words that tell a sentence from English, though it is too short for any common word."""
    listed = " ".join(_CONCEPTS[name] for name in _ENOUGH_ALONE)
    return frozenset(normalise(listed).replace("*", "").split())
